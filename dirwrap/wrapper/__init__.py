"""The Dirichlet wrapper: model, loss, training and scores."""
