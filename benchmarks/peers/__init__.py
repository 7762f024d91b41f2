"""The networks in other libraries. Each function takes a network and a number of threads."""
