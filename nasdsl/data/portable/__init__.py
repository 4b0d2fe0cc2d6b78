"""Reading, splitting and preparing data by decisions that are already made.

nasdsl runs this code, and an export's `preparation.py` is a copy of the definitions that its data
needs. So the modules import nothing of nasdsl but one another and `DataError`, their top-level
names are unique across the package, and their comments make sense in a user's file.
"""
