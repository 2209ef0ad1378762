"""Counts the primes below a limit, in a barrier stage: it cannot run unless both executors are there."""

import math
import os
import sys

from pyspark import SparkContext

EXECUTORS = 2


def count_primes(numbers):
    found = sum(all(n % divisor for divisor in range(2, math.isqrt(n) + 1)) for n in numbers)
    yield os.environ["SPARK_EXECUTOR_ID"], found


limit = int(sys.argv[1])
with SparkContext() as context:
    counts = context.range(2, limit, numSlices=EXECUTORS).barrier().mapPartitions(count_primes).collect()
shares = ", ".join(f"executor {executor} found {found}" for executor, found in sorted(counts))
print(f"Result: {sum(found for _, found in counts)} primes below {limit} ({shares})")
