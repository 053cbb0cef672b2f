"""Put a served model under load and measure it.

`meter` is the way in. `worker`, `traffic`, `orders` and the lanes run in the sending processes, and import
little, so that those start at once.
"""
