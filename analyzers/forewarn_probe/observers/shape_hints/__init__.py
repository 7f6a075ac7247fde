"""The shape at each expression of one file, for an editor.

This takes a child of its own, since it rewrites the code that it watches: no finding comes from that run.
"""
