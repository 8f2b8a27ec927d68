"""The Policy contract, and the policies that networks, scripts and saved runs give."""
