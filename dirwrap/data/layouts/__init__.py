"""The ways in which a table can lay out a black box's output.

An *output* consists of an *answer*, which is one class, and perhaps *evidence*, which is numbers
for some or all of the classes. `detection` finds a table's layout, and `evidence` reads it. `lists`
handles cells that name several classes, and `advice` suggests options for error messages.
"""
