"""Every query that the dashboard shows. None leaves a row out: `downsampling` does that, and says so."""
