"""The public functions. Each imports what it needs when it is called, so that `import xlmindic` is quick.

`show=True` prints the tables that the function's command prints.
"""
