"""The state of the process that Calipers runs in: forks, proxy variables and temporary directories."""
