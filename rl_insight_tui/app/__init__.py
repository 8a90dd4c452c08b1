"""The explorer: small Textual widgets around one `Session`.

A Textual binding runs its `Action`, which changes the session. One redraw then follows all
waiting keys, and each widget refreshes only the cells that differ.
Whatever is slow runs in a `Job`. An error in an action, a job or a drawing shows where it happened.

To add a key, list it in `actions.SECTIONS`; a table, in `tables.TABS`; a kind of track, in `open_lanes`.
"""
