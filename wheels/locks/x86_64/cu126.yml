# Written by `nox -s lock`. Each url is relative to the channel, so install it through nox.
version: 1
metadata:
  content_hash: {linux-64: b0a2acaee118c64ea545a16eb44584c2da33c4c0db06f9b6502487a066d87e61}
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms: [linux-64]
  sources: [environment.yml]
  custom_metadata: {input_sha256: 094dc872426e0ba9bd16f39cd7574d30a5617b4418fa2b8834ad2eadcb83d0c4}
package:
- name: _openmp_mutex
  version: '4.5'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgomp: '>=7.5.0'}
  url: linux-64/_openmp_mutex-4.5-20_gnu.conda
  hash: {md5: a9f577daf3de00bca7c3c76c0ecbd1de, sha256: 1dd3fffd892081df9726d7eb7e0dea6198962ba775bd88842135a4ddb4deb3c9}
  category: main
  optional: false
- name: binutils_impl_linux-64
  version: 2.46.1
  manager: conda
  platform: linux-64
  dependencies: {ld_impl_linux-64: 2.46.1, sysroot_linux-64: '', zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-64/binutils_impl_linux-64-2.46.1-default_hfdba357_103.conda
  hash: {md5: e86f9dc615d7533c5be8b15b3a1dee8d, sha256: 98f9ddc6dc5d56a824b7eaea5bab6ad4bb47642288fc70d6b1b4024ac39d5595}
  category: main
  optional: false
- name: binutils_linux-64
  version: 2.46.1
  manager: conda
  platform: linux-64
  dependencies: {binutils_impl_linux-64: 2.46.1}
  url: linux-64/binutils_linux-64-2.46.1-default_h4852527_103.conda
  hash: {md5: ca26f0a4f8d04fd83147af557fbd932c, sha256: 606a42c754752fb905fe2012d52ff370d47b5b6adefd5f7befc4ec30ce758f23}
  category: main
  optional: false
- name: cuda-cccl_linux-64
  version: 12.6.77
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.6,<12.7.0a0'}
  url: noarch/cuda-cccl_linux-64-12.6.77-ha770c72_0.conda
  hash: {md5: 365a924cf93535157d61debac807e9e4, sha256: 00a7de1d084896758dc2d24b1faf4bf59e596790b22a3a08bf163a810bbacde8}
  category: main
  optional: false
- name: cuda-crt-dev_linux-64
  version: 12.6.85
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.6,<12.7.0a0'}
  url: noarch/cuda-crt-dev_linux-64-12.6.85-ha770c72_0.conda
  hash: {md5: 4b14e78e12daa061dcdbe3ceed95cb57, sha256: 2515c1bddde769ad8628411e08deb31a7eafe6ace9e46bea33a3a99fbb95aea0}
  category: main
  optional: false
- name: cuda-crt-tools
  version: 12.6.85
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.6,<12.7.0a0'}
  url: linux-64/cuda-crt-tools-12.6.85-ha770c72_0.conda
  hash: {md5: 4ab193b5fcdcf8d7b094221e3977a112, sha256: 83b6f3332a17bc891f2ecdc9b1424658009e37e14e888d0bd0458b6aa4db59a2}
  category: main
  optional: false
- name: cuda-cudart
  version: 12.6.77
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart_linux-64: 12.6.77, cuda-version: '>=12.6,<12.7.0a0', libgcc: '>=13', libstdcxx: '>=13'}
  url: linux-64/cuda-cudart-12.6.77-h5888daf_0.conda
  hash: {md5: feb533cb1e5f7ffbbb82d8465e0adaad, sha256: e7a256a61d5b8c9d7d31932b5f4f35a8fda5a18c789cb971d98dca266fdd8792}
  category: main
  optional: false
- name: cuda-cudart-dev
  version: 12.6.77
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart: 12.6.77, cuda-cudart-dev_linux-64: 12.6.77, cuda-cudart-static: 12.6.77, cuda-version: '>=12.6,<12.7.0a0', libgcc: '>=13', libstdcxx: '>=13'}
  url: linux-64/cuda-cudart-dev-12.6.77-h5888daf_0.conda
  hash: {md5: 86e47562bfe92a529ae1c75bbcff814b, sha256: 527329f312ac6feb775e8e4d22d5b634feab2fe5cc8afb15b453d64a773945d9}
  category: main
  optional: false
- name: cuda-cudart-dev_linux-64
  version: 12.6.77
  manager: conda
  platform: linux-64
  dependencies: {cuda-cccl_linux-64: '', cuda-cudart-static_linux-64: '', cuda-cudart_linux-64: '', cuda-version: '>=12.6,<12.7.0a0'}
  url: noarch/cuda-cudart-dev_linux-64-12.6.77-h3f2d84a_0.conda
  hash: {md5: f967e2449b6c066f6d09497fff12d803, sha256: 60847bd8c74b02ca17d68d742fe545db84a18bf808344eb99929f32f79bffcf9}
  category: main
  optional: false
- name: cuda-cudart-static
  version: 12.6.77
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart-static_linux-64: 12.6.77, cuda-version: '>=12.6,<12.7.0a0', libgcc: '>=13', libstdcxx: '>=13'}
  url: linux-64/cuda-cudart-static-12.6.77-h5888daf_0.conda
  hash: {md5: ae37b405ef74e57ef9685fcf820a2dde, sha256: 79a58bc3eb216dd32f7adb8fe13619c34c23705d997460864293859ecea38f33}
  category: main
  optional: false
- name: cuda-cudart-static_linux-64
  version: 12.6.77
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.6,<12.7.0a0'}
  url: noarch/cuda-cudart-static_linux-64-12.6.77-h3f2d84a_0.conda
  hash: {md5: 3ad8eacbf716ddbca1b5292a3668c821, sha256: aefed29499bdbe5d0c65ca44ef596929cf34cc3014f0ae225cdd45a0e66f2660}
  category: main
  optional: false
- name: cuda-cudart_linux-64
  version: 12.6.77
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.6,<12.7.0a0'}
  url: noarch/cuda-cudart_linux-64-12.6.77-h3f2d84a_0.conda
  hash: {md5: 314908ad05e2c4833475a7d93f4149ca, sha256: cf8433afa236108dba2a94ea5d4f605c50f0e297ee54eb6cb37175fd84ced907}
  category: main
  optional: false
- name: cuda-cuobjdump
  version: 12.6.77
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-nvdisasm: '', cuda-version: '>=12.6,<12.7.0a0', libgcc: '>=13', libstdcxx: '>=13'}
  url: linux-64/cuda-cuobjdump-12.6.77-hbd13f7d_1.conda
  hash: {md5: 881d6e2cdb12db52e0c3d9dff6f7f14d, sha256: d2781e96a544e9824509ef1f81ff1fafa51e9ce04017dad75a08c9b57596f7de}
  category: main
  optional: false
- name: cuda-driver-dev_linux-64
  version: 12.6.77
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.6,<12.7.0a0'}
  url: noarch/cuda-driver-dev_linux-64-12.6.77-h3f2d84a_0.conda
  hash: {md5: f2b7f45acf027c7de8c383b1d2f6a298, sha256: 0045dfd95c42eee2cf093d0a34bdecf2ecfcf155416adf3f11b01c9efd8c119c}
  category: main
  optional: false
- name: cuda-nvcc
  version: 12.6.85
  manager: conda
  platform: linux-64
  dependencies: {cuda-nvcc_linux-64: 12.6.85.*, gcc_linux-64: '', gxx_linux-64: ''}
  url: linux-64/cuda-nvcc-12.6.85-hcdd1206_0.conda
  hash: {md5: fe294b5f78236b26d0b388652212e581, sha256: 7a8d230413bc5a9ca1740443e0f818ddbd39077009bb3b00af47dbac964b4fba}
  category: main
  optional: false
- name: cuda-nvcc-dev_linux-64
  version: 12.6.85
  manager: conda
  platform: linux-64
  dependencies: {cuda-crt-dev_linux-64: 12.6.85, cuda-nvvm-dev_linux-64: 12.6.85, cuda-version: '>=12.6,<12.7.0a0', libgcc: '>=6'}
  url: noarch/cuda-nvcc-dev_linux-64-12.6.85-he91c749_0.conda
  hash: {md5: 8d4bca6397374ecbd3001ab4ece3b23d, sha256: 2f16919e10291d6c39a0d7969b3fe63ca9f7c7ede4798d6882cd74b38219468e}
  category: main
  optional: false
- name: cuda-nvcc-impl
  version: 12.6.85
  manager: conda
  platform: linux-64
  dependencies: {cuda-cudart: '>=12.6.77,<13.0a0', cuda-cudart-dev: '', cuda-nvcc-dev_linux-64: 12.6.85, cuda-nvcc-tools: 12.6.85, cuda-nvvm-impl: 12.6.85, cuda-version: '>=12.6,<12.7.0a0'}
  url: linux-64/cuda-nvcc-impl-12.6.85-h85509e4_0.conda
  hash: {md5: e5b96d2e34abaa90c0c1c968d02bbc9b, sha256: 40bb419caa57e641070f6a4679fee902263fff365b1d409fbc169002a7ba90b5}
  category: main
  optional: false
- name: cuda-nvcc-tools
  version: 12.6.85
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-crt-tools: 12.6.85, cuda-nvvm-tools: 12.6.85, cuda-version: '>=12.6,<12.7.0a0', libgcc: '>=12', libstdcxx: '>=12'}
  url: linux-64/cuda-nvcc-tools-12.6.85-he02047a_0.conda
  hash: {md5: 30b272fa555944cb44f8d4dc9244abb5, sha256: 0f8cc474130f9654cacc6e5ff4b62b731da28019c5e28ca318a3e38a84e3b1a8}
  category: main
  optional: false
- name: cuda-nvcc_linux-64
  version: 12.6.85
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart-dev_linux-64: 12.6.*, cuda-driver-dev_linux-64: 12.6.*, cuda-nvcc-dev_linux-64: 12.6.85.*, cuda-nvcc-impl: 12.6.85.*, cuda-nvcc-tools: 12.6.85.*, sysroot_linux-64: '>=2.17,<3.0a0'}
  url: linux-64/cuda-nvcc_linux-64-12.6.85-h04802cd_0.conda
  hash: {md5: 4e1376cbc6d66b6744557cabeff02ca2, sha256: 8e60c2060eedeec7ba4cceb7f2d2d21c3047792a922cf4af40579ecf505fa0c3}
  category: main
  optional: false
- name: cuda-nvdisasm
  version: 12.6.77
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-version: '>=12.6,<12.7.0a0', libgcc: '>=13', libstdcxx: '>=13'}
  url: linux-64/cuda-nvdisasm-12.6.77-hbd13f7d_1.conda
  hash: {md5: 86be0f804995240f973a48f291d371de, sha256: be97ef1af88e1551bc54a83ac2c473cff3b565e883131508df1b25ee0b53dcab}
  category: main
  optional: false
- name: cuda-nvvm-dev_linux-64
  version: 12.6.85
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.6,<12.7.0a0'}
  url: noarch/cuda-nvvm-dev_linux-64-12.6.85-ha770c72_0.conda
  hash: {md5: 9c1f1ecfd9990b549312b3206d9c003b, sha256: f1df1d3ba7a8292d06acca271c5c5793b4b1f25e7c8c005b841f866816edf2c7}
  category: main
  optional: false
- name: cuda-nvvm-impl
  version: 12.6.85
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-version: '>=12.6,<12.7.0a0', libgcc: '>=12', libstdcxx: '>=12'}
  url: linux-64/cuda-nvvm-impl-12.6.85-he02047a_0.conda
  hash: {md5: 5b72e12459f5deab812cb30b67b64d48, sha256: 98c1b86b9f6b6a184aabae6ac614ec8e1692cda7e21fe3ff09fab6358364a0b8}
  category: main
  optional: false
- name: cuda-nvvm-tools
  version: 12.6.85
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-version: '>=12.6,<12.7.0a0', libgcc: '>=12', libstdcxx: '>=12'}
  url: linux-64/cuda-nvvm-tools-12.6.85-he02047a_0.conda
  hash: {md5: 0919bdf9454da5eb974e98dd79bf38fe, sha256: 5c7ab2b1367cefaa15a8d8880e9985ed2753a990765d047df23fa8ddb2ba9e7a}
  category: main
  optional: false
- name: cuda-version
  version: '12.6'
  manager: conda
  platform: linux-64
  dependencies: {}
  url: noarch/cuda-version-12.6-h7480c83_3.conda
  hash: {md5: 1c8b99e65a4423b1e4ac2e4c76fb0978, sha256: fd9104d73199040285b6a6ad56322b38af04828fabbac1f5a268a83509358425}
  category: main
  optional: false
- name: gcc_impl_linux-64
  version: 13.4.0
  manager: conda
  platform: linux-64
  dependencies: {binutils_impl_linux-64: '>=2.46.1', libgcc: '>=13.4.0', libgcc-devel_linux-64: 13.4.0, libgomp: '>=13.4.0', libsanitizer: 13.4.0, libstdcxx: '>=13.4.0', libstdcxx-devel_linux-64: 13.4.0, sysroot_linux-64: ''}
  url: linux-64/gcc_impl_linux-64-13.4.0-h649a46b_20.conda
  hash: {md5: 0f17341183ccd1c98e193cad45681036, sha256: 7f9dbd59dcdf76e9a937b2f926f00627265b3b80c8a40f529f0f78846929d835}
  category: main
  optional: false
- name: gcc_linux-64
  version: 13.4.0
  manager: conda
  platform: linux-64
  dependencies: {binutils_linux-64: '', gcc_impl_linux-64: 13.4.0.*, sysroot_linux-64: ''}
  url: linux-64/gcc_linux-64-13.4.0-h5174b15_28.conda
  hash: {md5: a24872d166cb708ddb01386fe0e9e082, sha256: 4a6e12079dcff41b45b02a8af124afda58822eae9efedd6925080866c87a7d5c}
  category: main
  optional: false
- name: gxx_impl_linux-64
  version: 13.4.0
  manager: conda
  platform: linux-64
  dependencies: {gcc_impl_linux-64: 13.4.0, libstdcxx-devel_linux-64: 13.4.0, sysroot_linux-64: '', tzdata: ''}
  url: linux-64/gxx_impl_linux-64-13.4.0-h5415f34_20.conda
  hash: {md5: 9e6c78e79360614519b2602c631d612b, sha256: 688ef3ea82110a862b3b6be6175b087c698b54c542944fc8b7b92f2bffb82050}
  category: main
  optional: false
- name: gxx_linux-64
  version: 13.4.0
  manager: conda
  platform: linux-64
  dependencies: {binutils_linux-64: '', gcc_linux-64: ==13.4.0, gxx_impl_linux-64: 13.4.0.*, sysroot_linux-64: ''}
  url: linux-64/gxx_linux-64-13.4.0-hb11295d_28.conda
  hash: {md5: 8dab174551ee329cb75a3307fc853bb4, sha256: ad5bb39b993b36d4bbeed3590b89233bc416b430ba53b92a2b1a24e3ab1bff60}
  category: main
  optional: false
- name: kernel-headers_linux-64
  version: 4.18.0
  manager: conda
  platform: linux-64
  dependencies: {}
  url: noarch/kernel-headers_linux-64-4.18.0-he073ed8_9.conda
  hash: {md5: 86d9cba083cd041bfbf242a01a7a1999, sha256: 41557eeadf641de6aeae49486cef30d02a6912d8da98585d687894afd65b356a}
  category: main
  optional: false
- name: ld_impl_linux-64
  version: 2.46.1
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-64/ld_impl_linux-64-2.46.1-default_hbd61a6d_103.conda
  hash: {md5: 2362c70e7e79827c32db35547d9c179b, sha256: 901649b1edbe841fd4ee7e2d491a05184ed540eb01cdae506872f344babc1d28}
  category: main
  optional: false
- name: libgcc
  version: 16.2.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', _openmp_mutex: '>=4.5'}
  url: linux-64/libgcc-16.2.0-ha9f2e26_7.conda
  hash: {md5: 735629b400b70eeab21a2ba8f5b1c2ce, sha256: e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea}
  category: main
  optional: false
- name: libgcc-devel_linux-64
  version: 13.4.0
  manager: conda
  platform: linux-64
  dependencies: {__unix: ''}
  url: noarch/libgcc-devel_linux-64-13.4.0-hd1d28cc_120.conda
  hash: {md5: 44af9c8ef5cc70a85a39621d7269d26d, sha256: 46f98e05c26957fffbc9224e70fc16218e5bc3d432288b6baf7e89619d517030}
  category: main
  optional: false
- name: libgomp
  version: 16.2.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0'}
  url: linux-64/libgomp-16.2.0-he0feb66_7.conda
  hash: {md5: d904c7ddd95e026254b4b80808ee9e12, sha256: 92a0bb350c7be6a4eedcb4e111c60aefd176018e6b1c009a6e025dbe9bbcd758}
  category: main
  optional: false
- name: libsanitizer
  version: 13.4.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=13.4.0', libstdcxx: '>=13.4.0'}
  url: linux-64/libsanitizer-13.4.0-hf18ac3d_20.conda
  hash: {md5: 605f9e5fa9594fdcc7a7d118a4dc92e9, sha256: bd710792a12dd3e15e74a331efc385384230b6b60d50ecbd2646fbc0be254658}
  category: main
  optional: false
- name: libstdcxx
  version: 16.2.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: 16.2.0}
  url: linux-64/libstdcxx-16.2.0-h934c35e_7.conda
  hash: {md5: 9b6707e0caca917fa6ea9ee473f37a5d, sha256: fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745}
  category: main
  optional: false
- name: libstdcxx-devel_linux-64
  version: 13.4.0
  manager: conda
  platform: linux-64
  dependencies: {__unix: ''}
  url: noarch/libstdcxx-devel_linux-64-13.4.0-h6963c3b_120.conda
  hash: {md5: 1fd9c3ee8b91a467378f09da6dfbbe1c, sha256: c322903ff3c6330ad9a9da72b2b86503595fc072a7d90405021491168c21701c}
  category: main
  optional: false
- name: libzlib
  version: 1.3.2
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0'}
  url: linux-64/libzlib-1.3.2-h25fd6f3_3.conda
  hash: {md5: 0de0122d9570a8ab637c6b73db268389, sha256: eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736}
  category: main
  optional: false
- name: sysroot_linux-64
  version: '2.28'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.28', kernel-headers_linux-64: 4.18.0, tzdata: ''}
  url: noarch/sysroot_linux-64-2.28-h4ee821c_9.conda
  hash: {md5: 13dc3adbc692664cd3beabd216434749, sha256: c47299fe37aebb0fcf674b3be588e67e4afb86225be4b0d452c7eb75c086b851}
  category: main
  optional: false
- name: tzdata
  version: 2026c
  manager: conda
  platform: linux-64
  dependencies: {}
  url: noarch/tzdata-2026c-h151e31d_0.conda
  hash: {md5: fcb489df604d100968b737f2cb6076c6, sha256: b928c30ddcb0e3f544c6eade8352737e6e610e263276b90232db6a578ef899d8}
  category: main
  optional: false
- name: zstd
  version: 1.5.7
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libzlib: '>=1.3.2,<2.0a0'}
  url: linux-64/zstd-1.5.7-hb78ec9c_7.conda
  hash: {md5: aa459086047c0e5e27023ab19f8cb86a, sha256: 47d682b9f6d6ec9eb1a6e6c3e75ea6273e899e78fb7fc59f81d39745009fbc60}
  category: main
  optional: false
