"""Neural networks: layers, recurrent cells, attention, mixers and action distributions."""
