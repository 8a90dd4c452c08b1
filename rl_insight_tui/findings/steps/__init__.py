"""The rules on a log's steps. Each gives a loss for every step, and none needs a timeline."""
