"""Pictures and tables of data sets, training runs and evaluations. Only the charts need matplotlib."""
