"""What a fit returns and a model stores: local functions from pixels to labels."""
