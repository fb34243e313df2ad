"""The explorer's back end. The front end, in `web/`, asks it over HTTP or through a notebook's kernel."""
