"""Tables, columns, roles and labels: the representation of the input from which each task encodes its rows."""
