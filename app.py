"""The Halfwise workbench. Start it with `halfwise ui`, or `streamlit run app.py`."""

from components import navigation

navigation.run()
