"""The built-in methods. A file holds one method or one close family, and imports only covey.core and covey.parts."""
