"""Time the rolling ball against ImageJ's on one core, and check that the two agree.

    python benchmarks/rolling_ball.py [--radii 50 101.5 200] [--jar /usr/share/java/ij.jar]

It needs a Java development kit and ImageJ's jar: on Debian, default-jdk-headless and libij-java. Times are processor
seconds, the least of three runs, without Java's start. Ours are for a block at a time, margins included.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from neuroplex.geometry import blocks
from neuroplex.imaging.background import subtract_background

SIDE_PX, BLOCK_PX = 4096, 2048
JAVA = """
import ij.plugin.filter.BackgroundSubtracter;
import ij.process.ShortProcessor;
import java.lang.management.ManagementFactory;
import java.nio.*;
import java.nio.file.*;

public class Ball {
    public static void main(String[] arguments) throws Exception {
        Path path = Path.of(arguments[0]);
        int side = Integer.parseInt(arguments[1]);
        ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(path)).order(ByteOrder.LITTLE_ENDIAN);
        short[] pixels = new short[side * side];
        long least = Long.MAX_VALUE;
        for (int run = 0; run < 3; run++) {
            bytes.asShortBuffer().get(pixels);
            ShortProcessor image = new ShortProcessor(side, side, pixels, null);
            long start = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
            new BackgroundSubtracter().rollingBallBackground(
                image, Double.parseDouble(arguments[2]), false, false, false, true, true);
            least = Math.min(least, ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() - start);
        }
        bytes.asShortBuffer().put(pixels);
        Files.write(path, bytes.array());
        System.out.println(least / 1e9);
    }
}
"""


def imagej(image, radius_px, jar):
    with tempfile.TemporaryDirectory() as scratch:
        source, pixels = Path(scratch, "Ball.java"), Path(scratch, "pixels.raw")
        source.write_text(JAVA)
        image.astype("<u2").tofile(pixels)
        command = ["java", "-Djava.awt.headless=true", "-cp", jar, source, pixels, str(SIDE_PX), str(radius_px)]
        seconds = float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
        return np.fromfile(pixels, "<u2").reshape(image.shape), seconds


def ours(image, radius_px):
    result, seconds = np.zeros(image.shape, np.float32), []
    for _ in range(3):
        start = time.process_time()
        for box in blocks(image.shape, BLOCK_PX):
            result[box.slices] = subtract_background(image, box, radius_px=radius_px)
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--radii", type=float, nargs="+", default=[50, 101.5, 200])
    parser.add_argument("--jar", default="/usr/share/java/ij.jar")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    glow, spots = (cv2.resize(rng.random((side, side)), (SIDE_PX, SIDE_PX)) for side in (12, 400))
    image = (500 + 2000 * glow + 6000 * spots**8 + 100 * rng.random(glow.shape)).astype(np.uint16)
    for radius_px in options.radii:
        (theirs, their_s), (result, our_s) = imagej(image, radius_px, options.jar), ours(image, radius_px)
        print(
            f"radius {radius_px:g} px: {image.size / our_s / 1e6:.0f} megapixels a second, ImageJ "
            f"{image.size / their_s / 1e6:.1f}, {their_s / our_s:.1f} times faster; "
            f"largest difference {np.abs(result - theirs).max():.2f} grey levels",
            flush=True,
        )


if __name__ == "__main__":
    main()
