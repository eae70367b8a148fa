"""How would this user rate this item?"""
