"""Bayesian assessment of a black box from few labels.

"The poster" in these modules is Ji, Logan, Smyth and Steyvers, "Bayesian Evaluation of Black-Box
Classifiers" (2019). The "pool" is the set of all rows under assessment, labelled or not.
"""
