"""Read a user's files into raw rows, sensor readings and rejects.

`files` finds the files, `signatures` tells their formats, and `formats` hands each to its format's module. That yields
chunks: columns by role, with the values as they were written. `rows` parses and checks the chunks. `survey` and
`overlap` check a sample first.
"""
