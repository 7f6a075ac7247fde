"""Follows each doubt from the statement where it arose to the values that are computed from it.

Nothing is tracked while the program runs, but for where doubts arise and which ways its tests go. When an error
comes, the text is searched backwards from the failing expression. The search ignores the order of statements and
knows attributes by their names alone, so it may find a doubt too many, and then an error is withheld.
"""
