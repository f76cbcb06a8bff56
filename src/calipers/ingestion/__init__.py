"""Turn the user's input into a `Dataset`: resolve roles, select the task and encode rows."""
