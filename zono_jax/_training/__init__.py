"""What certified training needs: quick bounds, a good start, and batch norm."""
