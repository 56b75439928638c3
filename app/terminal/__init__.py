"""What commands print, and how a person stops them."""
