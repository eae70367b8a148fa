"""What is this sentence in the other language?"""
