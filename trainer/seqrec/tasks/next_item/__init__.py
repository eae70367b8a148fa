"""What will this user want next?"""
