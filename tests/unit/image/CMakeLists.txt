strata_test(test_image strata_image strata_test_support PkgConfig::zlib)
