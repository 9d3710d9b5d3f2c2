"""Writes known pixels, as (tile, channel, z, y, x), in each microscope format."""

import struct
import zlib

import numpy as np
import tifffile


def random_tiles(n_tiles=1, n_channels=2, n_planes=1, shape=(40, 56), dtype="uint16", seed=0):
    top = 250 if dtype == "uint8" else 60_000
    return np.random.default_rng(seed).integers(1, top, (n_tiles, n_channels, n_planes, *shape)).astype(dtype)


def row_of_positions(tiles, pixel_size_um=0.5, overlap=0.1):
    return np.array([(100 + n * tiles.shape[-1] * pixel_size_um * (1 - overlap), -20.0) for n in range(len(tiles))])


def write_ome_tiff(
    path, tiles, positions=None, *, unit="µm", pixel_size_um=0.5, names=None, exposure_s=None, **options
):
    positions = row_of_positions(tiles) if positions is None else positions
    with tifffile.TiffWriter(path, ome=True, byteorder=options.pop("byteorder", None)) as tiff:
        for tile, position in zip(tiles, positions, strict=True):
            plane = {} if position is None else {"PositionX": float(position[0]), "PositionY": float(position[1])}
            plane |= {"PositionXUnit": unit, "PositionYUnit": unit} if unit and plane else {}
            plane |= {"ExposureTime": exposure_s} if exposure_s else {}
            n_pages = tile.shape[0] * tile.shape[1]
            metadata = {"axes": "CZYX", "Plane": {key: [value] * n_pages for key, value in plane.items()}}
            metadata |= {"PhysicalSizeX": pixel_size_um, "PhysicalSizeY": pixel_size_um} if pixel_size_um else {}
            metadata |= {"Channel": {"Name": names}} if names else {}
            tiff.write(tile, photometric="minisblack", metadata=metadata, **options)
    return path


def write_czi(path, tiles, corners_px, *, scenes=None, compression=None):
    """By Zeiss's own library."""
    from pylibCZIrw import czi

    with czi.create_czi(str(path), compression_options=compression) as file:
        for number, (tile, corner) in enumerate(zip(tiles, corners_px, strict=True)):
            for channel, z in np.ndindex(tile.shape[:2]):
                scene = scenes[number] if scenes else 0
                file.write(tile[channel, z, ..., None], location=corner, plane={"C": channel, "Z": z}, scene=scene)
        file.write_metadata(scale_x=0.5e-6, scale_y=0.5e-6)
    return path


def write_ome_zarr(path, image, *, version="0.4", chunk_px=32):
    """`image` is (channel, z, y, x)."""
    import zarr

    group = zarr.open_group(path, mode="w", zarr_format=2 if version == "0.4" else 3)
    group.create_array("full", data=image, chunks=(1, 1, chunk_px, chunk_px))
    axes = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space", "unit": "nanometer"} for name in "zyx")]
    dataset = {"path": "full", "coordinateTransformations": [{"type": "scale", "scale": [1, 2000, 500, 500]}]}
    metadata = {
        "multiscales": [{"axes": axes, "datasets": [dataset]}],
        "omero": {"channels": [{"label": f"M{channel}"} for channel in range(len(image))]},
    }
    group.attrs.update(metadata if version == "0.4" else {"ome": {"version": version, **metadata}})
    return path


def write_lif(path, tiles, positions_um):
    n_tiles, n_channels, n_planes, height, width = tiles.shape
    tile_step, channel_step, z_step, y_step, x_step = tiles.strides
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="{8 * x_step}" NameOfMeasuredQuantity="" Min="0" '
        f'Max="1" Unit="" LUTName="Red" IsLUTInverted="0" BytesInc="{channel * channel_step}" BitInc="0"/>'
        for channel in range(n_channels)
    )
    axes = "".join(
        f'<DimensionDescription DimID="{id_}" NumberOfElements="{size}" Origin="0" Length="{(size - 1) * 0.5e-6}" '
        f'Unit="m" BitInc="0" BytesInc="{step}"/>'
        for id_, size, step in (
            (1, width, x_step),
            (2, height, y_step),
            (3, n_planes, z_step),
            (10, n_tiles, tile_step),
        )
    )
    places = "".join(f'<Tile FieldX="0" FieldY="0" PosX="{x / 1e6}" PosY="{y / 1e6}"/>' for x, y in positions_um)
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children><Element Name="scan"><Data><Image>'
        f"<ImageDescription><Channels>{channels}</Channels><Dimensions>{axes}</Dimensions></ImageDescription>"
        f'<Attachment Name="TileScanInfo" FlipX="0" FlipY="0" SwapXY="0">{places}</Attachment></Image></Data>'
        f'<Memory Size="{tiles.nbytes}" MemoryBlockID="block"/></Element></Children></Element></LMSDataContainerHeader>'
    )
    with path.open("wb") as file:
        file.write(struct.pack("<IIBI", 0x70, 5 + 2 * len(xml), 0x2A, len(xml)) + xml.encode("utf-16-le"))
        file.write(struct.pack("<IIBQBI", 0x70, 24, 0x2A, tiles.nbytes, 0x2A, 5) + "block".encode("utf-16-le"))
        tiles.tofile(file)
    return path


def write_nd2(path, template, tiles, positions_um, *, compressed=False, unwritten=(), calibrated=True):
    """A multi-position file that the nd2 package parses, with the channels and calibration of a real `template`."""
    from nd2._parse._chunk_decode import get_chunkmap, read_nd2_chunk

    n_tiles, n_channels, n_planes, height, width = tiles.shape
    with template.open("rb") as file:
        kept = (b"ImageMetadataSeqLV|0!", b"ImageCalibrationLV|0!", b"ImageTextInfoLV!")
        chunks = {name: read_nd2_chunk(file, at) for name, (at, _) in get_chunkmap(file).items() if name in kept}
        file.seek(0)
        start = file.read(4096)
    if not calibrated:
        flag = "bCalibrated\0".encode("utf-16-le")
        chunks = {name: data.replace(flag + b"\1", flag + b"\0") for name, data in chunks.items()}
    attributes = {"uiWidth": width, "uiWidthBytes": width * n_channels * 2, "uiHeight": height, "uiComp": n_channels}
    attributes |= {"uiBpcInMemory": 16, "uiBpcSignificant": 16, "uiSequenceCount": n_tiles * n_planes}
    attributes |= {"eCompression": 0 if compressed else 2, "dCompressionParam": 0.0, "uiVirtualComponents": n_channels}
    points = {f"i{n:010}": {"dPosX": float(x), "dPosY": float(y)} for n, (x, y) in enumerate(positions_um)}
    loops = {"eType": 2, "uLoopPars": {"uiCount": n_tiles, "Points": points}}
    if n_planes > 1:
        stack = {"uiCount": n_planes, "dZLow": 0.0, "dZHigh": n_planes - 1.0, "dZStep": 1.0, "dZHome": 0.0, "iType": 3}
        loops["ppNextLevelEx"] = {"i0000000000": {"eType": 4, "uLoopPars": stack}}
    chunks[b"ImageAttributesLV!"] = _nd2_value("SLxImageAttributes", attributes)
    chunks[b"ImageMetadataLV!"] = _nd2_value("SLxExperiment", loops)
    for frame, (tile, z) in enumerate(np.ndindex(n_tiles, n_planes)):
        if frame not in unwritten:
            pixels = np.moveaxis(tiles[tile, :, z], 0, -1).tobytes()
            chunks[b"ImageDataSeq|%d!" % frame] = bytes(8) + (zlib.compress(pixels, 1) if compressed else pixels)

    def chunk(name, data):
        return struct.pack("<IIQ", 0x0ABECEDA, 4072, len(data)) + name.ljust(4072, b"\0") + data

    with path.open("wb") as file:
        file.write(start)
        directory = b""
        for name, data in chunks.items():
            directory += name + struct.pack("<QQ", file.tell(), len(data))
            file.write(chunk(name, data))
        directory += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", file.tell())
        file.write(chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", directory))
    return path


def _nd2_value(name, value):
    label = bytes([len(name) + 1]) + f"{name}\0".encode("utf-16-le")
    if not isinstance(value, dict):
        return (
            b"\6" + label + struct.pack("<d", value)
            if isinstance(value, float)
            else b"\3" + label + struct.pack("<I", value)
        )
    items = b"".join(_nd2_value(*item) for item in value.items())
    return (
        b"\x0b" + label + struct.pack("<IQ", len(value), 13 + len(label) + len(items)) + items + bytes(8 * len(value))
    )


def assert_holds(scan, tiles):
    """Every plane, whole and through a window that is aligned with nothing."""
    from neuroplex.geometry import Box

    header = scan.header
    assert (header.n_tiles, header.n_channels, header.n_planes, *header.tile_shape) == tiles.shape
    for tile, channel in np.ndindex(tiles.shape[:2]):
        for box in Box.whole(tiles.shape), Box(3, 5, tiles.shape[-2] - 2, tiles.shape[-1] - 7):
            pixels = scan.read(tile, channel, box)
            assert pixels.dtype == header.dtype == tiles.dtype
            np.testing.assert_array_equal(pixels, tiles[tile, channel, :, *box.slices])


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path
