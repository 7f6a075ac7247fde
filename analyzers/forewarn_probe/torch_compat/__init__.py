"""Every private torch API that is used outside `targets/`."""
