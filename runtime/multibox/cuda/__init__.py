"""The whole pipeline on a GPU: a frame goes in, and only detections come out."""
