"""The Halfwise workbench. Start it with `halfwise ui`, or `streamlit run app.py`."""

import streamlit as st

from components import navigation
from components.server import link

if __name__ == "__main__":  # Streamlit runs this file for each page view.
    navigation.run()
else:  # Before that, it imports the file once, to find the server.
    app = st.App(__file__, middleware=link.MIDDLEWARE, lifespan=link.announced)
