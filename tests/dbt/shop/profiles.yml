shop:
  target: test
  outputs:
    test:
      type: duckdb
      path: shop.duckdb
      config_options: {autoinstall_known_extensions: false, autoload_known_extensions: false}
