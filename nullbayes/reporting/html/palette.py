"""Colors that remain distinguishable under color blindness. Charts use the light theme's."""

PAPER = "#ffffff"
INK = "#1d232b"
MUTED = "#5b6572"
LINE = "#d9dde3"
TRACK = "#eceef2"
NEUTRAL = "#7a8696"
MISSING = "#c9451a"
PRESENT = "#2f7fbf"
AMBER = "#eab04a"
VIOLET = "#4f3f78"

# The light and dark value of each CSS variable. The stylesheet also applies them to charts.
THEMES = {
    "paper": (PAPER, "#1a1f26"),
    "ink": (INK, "#e8ebef"),
    "muted": (MUTED, "#a3adba"),
    "line": (LINE, "#39424e"),
    "track": (TRACK, "#29303a"),
    "neutral": (NEUTRAL, "#8491a3"),
    "missing": (MISSING, "#f0713f"),
    "present": (PRESENT, "#4a9be0"),
    "amber": (AMBER, "#f3d07a"),
    "violet": (VIOLET, "#d9cdf7"),
}
VARIABLES_BY_COLOR = {light: name for name, (light, _) in THEMES.items()}
FONT = "system-ui, -apple-system, 'Segoe UI', Roboto, 'Liberation Sans', sans-serif"
