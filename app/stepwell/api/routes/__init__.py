"""One module for each group of routes. A route reads its request, asks `stepwell.runs`, and shapes the reply."""
