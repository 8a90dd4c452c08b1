"""What changed between two runs, or two parts of one.

`pairing` makes two sides alike, `samples.compare` is the one comparison, and `gate` judges the result.
A new way to compare is a function that gives a side's samples.
"""
