"""What several families of methods can share."""
