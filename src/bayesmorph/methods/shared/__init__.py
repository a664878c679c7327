"""What several methods need: their contract, features, Gaussians, k-means and the Potts field."""
