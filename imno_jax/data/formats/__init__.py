"""The file layouts that can be read. Each module turns an open file into `Trajectories`."""
