"""`Detector.stream`: sources in, results out. PyAV is imported only when a video is read or written."""
