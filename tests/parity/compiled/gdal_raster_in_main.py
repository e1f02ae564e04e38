# needs: osgeo, posix
from multiprocessing import Pool

from osgeo import gdal


def row(number):
    return list(band.ReadRaster(0, number, 3, 1)), raster.RasterXSize, gdal.GetConfigOption("UNIT")


if __name__ == "__main__":
    gdal.UseExceptions()
    gdal.SetConfigOption("UNIT", "metre")
    with gdal.GetDriverByName("GTiff").Create("heights.tif", 3, 2) as made:
        made.WriteRaster(0, 0, 3, 2, bytes(range(6)))
    raster = gdal.Open("heights.tif")
    band = raster.GetRasterBand(1)
    with Pool(1) as pool:
        print(pool.map(row, range(2)))
