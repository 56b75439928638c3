"""A grid for each group: each tenant, site or machine type has its own window, scale, ids and updates."""
