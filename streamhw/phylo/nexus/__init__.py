"""NEXUS files, as MrBayes and IQ-TREE read them."""
