"""Grow a tree. The parts are apart, so that every schedule gives the same one.

- `criterion`: what a split is worth, and which of tied ones a node takes.
- `draws`: a node's random numbers.
- The searches find each node's best cut: `sorted_search`, `histogram_search`, `pairwise_search`.
- `partition`: moves the rows to the children.
- The schedules say which nodes are split when: `depthwise` and `queued`. `plan` picks one.
"""
