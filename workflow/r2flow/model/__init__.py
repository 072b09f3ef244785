"""The data of a regression model, its draws and its predictive distribution."""
