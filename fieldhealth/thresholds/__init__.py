"""Thresholds judge numbers: every series of a monitor at once, arrays in and arrays out."""

from fieldhealth.thresholds.auto import Auto
from fieldhealth.thresholds.bands import Band, Edge, Fixed, Flags, Values
from fieldhealth.thresholds.history import Bands, History, LearnedThreshold, replay
from fieldhealth.thresholds.kinds import AGE, COUNT, DISTANCE, EXTREME, LENGTH, MEAN, MEAN_LENGTH, RATE, SUM, Kind
from fieldhealth.thresholds.rolling import Rolling
from fieldhealth.thresholds.silence import AutoFreshness, AutoVolume

Threshold = Fixed | LearnedThreshold
