"""The search for inputs on a decision boundary."""
