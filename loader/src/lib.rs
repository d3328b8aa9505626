//! Maps a bundle and runs it.
