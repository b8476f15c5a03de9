"""Users' files and Hub data sets, read into documents, parallel sentences, task examples and scores."""
