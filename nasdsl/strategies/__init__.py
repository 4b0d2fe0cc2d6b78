"""Ask and tell over a Space. Nothing here knows of Keras, files or processes."""
