# Written by `nox -s lock`. Each url is relative to the channel, so install it through nox.
version: 1
metadata:
  content_hash: {linux-64: 75f3713cbccf619e7e4a09ed4abcf3f394913f4169297a4e91a98f839c0d5445}
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms: [linux-64]
  sources: [environment.yml]
  custom_metadata: {input_sha256: 840f87c388c7aa93ab94d95e05de6c68ac690af1fa10ff6413a7802acc929697}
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
  version: 12.8.90
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.8,<12.9.0a0'}
  url: noarch/cuda-cccl_linux-64-12.8.90-ha770c72_1.conda
  hash: {md5: cebd15fd844ae8d2b961905c70ab5b62, sha256: 43b572b5d0c912b5be6c581846443ce24dfb7b6f6013365808cd88d11b8d4391}
  category: main
  optional: false
- name: cuda-crt-dev_linux-64
  version: 12.8.93
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.8,<12.9.0a0'}
  url: noarch/cuda-crt-dev_linux-64-12.8.93-ha770c72_3.conda
  hash: {md5: 21a6a73bb90807d78cd0c5f07e3715b9, sha256: cc09a43373a0e0677051fc6821d797b89ed9d96119d95e342e94f704fc9a5338}
  category: main
  optional: false
- name: cuda-crt-tools
  version: 12.8.93
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.8,<12.9.0a0'}
  url: linux-64/cuda-crt-tools-12.8.93-ha770c72_3.conda
  hash: {md5: 3f8d05bb84dbe78ce1b94f85ce74e691, sha256: 8d17500d74992372e3d4929c056ca16a89026ec6b9c9147fcc3c67c54d3a8cac}
  category: main
  optional: false
- name: cuda-cudart
  version: 12.8.90
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart_linux-64: 12.8.90, cuda-version: '>=12.8,<12.9.0a0', libgcc: '>=13', libstdcxx: '>=13'}
  url: linux-64/cuda-cudart-12.8.90-h5888daf_1.conda
  hash: {md5: 46e0a8ffe985a3aa2652446fc40c7fe9, sha256: 294b789d6bce9944fc5987c86dc1cdcdbc4eb965f559b81749dbf03b43e6c135}
  category: main
  optional: false
- name: cuda-cudart-dev
  version: 12.8.90
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart: 12.8.90, cuda-cudart-dev_linux-64: 12.8.90, cuda-cudart-static: 12.8.90, cuda-version: '>=12.8,<12.9.0a0', libgcc: '>=13', libstdcxx: '>=13'}
  url: linux-64/cuda-cudart-dev-12.8.90-h5888daf_1.conda
  hash: {md5: f2d36f5c109827225b7dba169f7fae76, sha256: a25c9ff8aac4aebac31885ff9e00fd196a0695f13f435de1d8dbc2ec8d438043}
  category: main
  optional: false
- name: cuda-cudart-dev_linux-64
  version: 12.8.90
  manager: conda
  platform: linux-64
  dependencies: {cuda-cccl_linux-64: '', cuda-cudart-static_linux-64: '', cuda-cudart_linux-64: '', cuda-version: '>=12.8,<12.9.0a0'}
  url: noarch/cuda-cudart-dev_linux-64-12.8.90-h3f2d84a_1.conda
  hash: {md5: 097bef67ba07eba0180cc6f979b3fd41, sha256: 04284c4e1f1bbc0625c24a806a4c2680de7b8b079d81cd7fe4f7bc1e1e1ddf66}
  category: main
  optional: false
- name: cuda-cudart-static
  version: 12.8.90
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart-static_linux-64: 12.8.90, cuda-version: '>=12.8,<12.9.0a0', libgcc: '>=13', libstdcxx: '>=13'}
  url: linux-64/cuda-cudart-static-12.8.90-h5888daf_1.conda
  hash: {md5: adee0dd8c67b8977df0e0c9cceb12f9c, sha256: ed45add3d27d5dd2c5706a7d78eff00ee862327f6c026373861d8089286d3375}
  category: main
  optional: false
- name: cuda-cudart-static_linux-64
  version: 12.8.90
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.8,<12.9.0a0'}
  url: noarch/cuda-cudart-static_linux-64-12.8.90-h3f2d84a_1.conda
  hash: {md5: 7209c9a9ee3e0e7c50fb76fa166f4292, sha256: 517dfb4b562c9dbdd3f05c35af7f0d0eaa40d204d4a1a373c674e93ed130227d}
  category: main
  optional: false
- name: cuda-cudart_linux-64
  version: 12.8.90
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.8,<12.9.0a0'}
  url: noarch/cuda-cudart_linux-64-12.8.90-h3f2d84a_1.conda
  hash: {md5: 7bfc39f6fd3cfba6ef5fe8db0bc0e94f, sha256: b8b307d03eb16aa111d244004ac48d1e0d0592ade846566bb392f75c54b6828f}
  category: main
  optional: false
- name: cuda-cuobjdump
  version: 12.8.90
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-nvdisasm: '', cuda-version: '>=12.8,<12.9.0a0', libgcc: '>=13', libstdcxx: '>=13'}
  url: linux-64/cuda-cuobjdump-12.8.90-hbd13f7d_1.conda
  hash: {md5: 58f3a7019158135be2aa99f77a07b7b0, sha256: 262fbee5daf766777cdc924e40d982ceff9358d8316faa683d6496e402f79b0a}
  category: main
  optional: false
- name: cuda-driver-dev_linux-64
  version: 12.8.90
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.8,<12.9.0a0'}
  url: noarch/cuda-driver-dev_linux-64-12.8.90-h3f2d84a_1.conda
  hash: {md5: 7ddc5be86428f211f06ccce23c712503, sha256: d5f86e98c79149e6ef8a5a0062a6757a1d17966af26c653ff11e8295ba27f76b}
  category: main
  optional: false
- name: cuda-nvcc
  version: 12.8.93
  manager: conda
  platform: linux-64
  dependencies: {cuda-nvcc_linux-64: 12.8.93.*, gcc_linux-64: '', gxx_linux-64: ''}
  url: linux-64/cuda-nvcc-12.8.93-hcdd1206_2.conda
  hash: {md5: 04103ae1cfff32c1a76cd31164b8e128, sha256: fa311071c58649de53bdae218453f32983ba684a659ba284d100133cb86fee62}
  category: main
  optional: false
- name: cuda-nvcc-dev_linux-64
  version: 12.8.93
  manager: conda
  platform: linux-64
  dependencies: {cuda-crt-dev_linux-64: 12.8.93, cuda-nvvm-dev_linux-64: 12.8.93, cuda-version: '>=12.8,<12.9.0a0', libgcc: '>=6'}
  url: noarch/cuda-nvcc-dev_linux-64-12.8.93-he91c749_3.conda
  hash: {md5: 6a0303279ec665b316449afb3e1e2096, sha256: 47bf6a1b54a06f1888ad81a0f0527ca778fa5c945e50ec687d7a452d5f56e2a3}
  category: main
  optional: false
- name: cuda-nvcc-impl
  version: 12.8.93
  manager: conda
  platform: linux-64
  dependencies: {cuda-cudart: '>=12.8.90,<13.0a0', cuda-cudart-dev: '', cuda-nvcc-dev_linux-64: 12.8.93, cuda-nvcc-tools: 12.8.93, cuda-nvvm-impl: 12.8.93, cuda-version: '>=12.8,<12.9.0a0'}
  url: linux-64/cuda-nvcc-impl-12.8.93-h85509e4_3.conda
  hash: {md5: 1ee91cd614461de074fbdf1696486470, sha256: 7013b68277642b5a38f4a46c5c47d160d91461e13cc766219010d3be5b4f516e}
  category: main
  optional: false
- name: cuda-nvcc-tools
  version: 12.8.93
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-crt-tools: 12.8.93, cuda-nvvm-tools: 12.8.93, cuda-version: '>=12.8,<12.9.0a0', libgcc: '>=12', libstdcxx: '>=12'}
  url: linux-64/cuda-nvcc-tools-12.8.93-he02047a_3.conda
  hash: {md5: 6edaf1ed7e0447ba8dbee643fe991832, sha256: 0de99bd6972c805b5aeebcc7d1a9ffa1855accbe823daf3f6e12b27b14e6efca}
  category: main
  optional: false
- name: cuda-nvcc_linux-64
  version: 12.8.93
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart-dev_linux-64: 12.8.*, cuda-driver-dev_linux-64: 12.8.*, cuda-nvcc-dev_linux-64: 12.8.93.*, cuda-nvcc-impl: 12.8.93.*, cuda-nvcc-tools: 12.8.93.*, sysroot_linux-64: '>=2.17,<3.0a0'}
  url: linux-64/cuda-nvcc_linux-64-12.8.93-he0b4e1d_2.conda
  hash: {md5: 1f334882100acde78478119815d08acb, sha256: b6493943eed33fed6d80e06b605056952900fefd7e17fa1309f4286b623fc193}
  category: main
  optional: false
- name: cuda-nvdisasm
  version: 12.8.90
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-version: '>=12.8,<12.9.0a0', libgcc: '>=13', libstdcxx: '>=13'}
  url: linux-64/cuda-nvdisasm-12.8.90-hbd13f7d_1.conda
  hash: {md5: c6d84f4b5d81dad39054eb37ecd2d136, sha256: b8db8c6a1dd658ad66739f473df8c16a35143d8058f1bc7e66d221691dcbb737}
  category: main
  optional: false
- name: cuda-nvvm-dev_linux-64
  version: 12.8.93
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=12.8,<12.9.0a0'}
  url: noarch/cuda-nvvm-dev_linux-64-12.8.93-ha770c72_3.conda
  hash: {md5: c37acb85903a13a9cec10a4e7142b893, sha256: 24c6d5931c98f1b2b780a982bc366553bc2077b95f8e96ad5b7cc89dfe905e8f}
  category: main
  optional: false
- name: cuda-nvvm-impl
  version: 12.8.93
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-version: '>=12.8,<12.9.0a0', libgcc: '>=12', libstdcxx: '>=12'}
  url: linux-64/cuda-nvvm-impl-12.8.93-he02047a_3.conda
  hash: {md5: 53f3160d917aa94e2715f25539536b1e, sha256: 84f57701cb23d07b4da310cf37d389ce255748e3d3246ef0eac3014e05195a3e}
  category: main
  optional: false
- name: cuda-nvvm-tools
  version: 12.8.93
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-version: '>=12.8,<12.9.0a0', libgcc: '>=12', libstdcxx: '>=12'}
  url: linux-64/cuda-nvvm-tools-12.8.93-he02047a_3.conda
  hash: {md5: 7a11cf7b5686e55ecb042dcede921592, sha256: 11ea6ad293b37d6cf0847ee337cc27c2939befb9b0275b54353083a2a3d44a56}
  category: main
  optional: false
- name: cuda-version
  version: '12.8'
  manager: conda
  platform: linux-64
  dependencies: {}
  url: noarch/cuda-version-12.8-h5d125a7_3.conda
  hash: {md5: 794eaca58880616a508dd6f6eb389266, sha256: 6f93ceb66267e69728d83cf98673221f6b1f95a3514b3a97777cfd0ef8e24f3f}
  category: main
  optional: false
- name: gcc_impl_linux-64
  version: 14.4.0
  manager: conda
  platform: linux-64
  dependencies: {binutils_impl_linux-64: '>=2.46.1', libgcc: '>=14.4.0', libgcc-devel_linux-64: 14.4.0, libgomp: '>=14.4.0', libsanitizer: 14.4.0, libstdcxx: '>=14.4.0', libstdcxx-devel_linux-64: 14.4.0, sysroot_linux-64: ''}
  url: linux-64/gcc_impl_linux-64-14.4.0-h4b2a866_7.conda
  hash: {md5: e62b4fa9fe06f0f98ab41889347100e7, sha256: fe3d0c2cbd59755ddd8364c79b8e1a09b3125581d9df07170f102bc150740632}
  category: main
  optional: false
- name: gcc_linux-64
  version: 14.4.0
  manager: conda
  platform: linux-64
  dependencies: {binutils_linux-64: '', gcc_impl_linux-64: 14.4.0.*, sysroot_linux-64: ''}
  url: linux-64/gcc_linux-64-14.4.0-hc469d41_2.conda
  hash: {md5: 2dec2e2f6d902853a2b1d9ae91c58cf5, sha256: 082fb68319027d485cc9b4d8effc3faa49d2edb13bc530f849acd321c8cfb6c2}
  category: main
  optional: false
- name: gxx_impl_linux-64
  version: 14.4.0
  manager: conda
  platform: linux-64
  dependencies: {gcc_impl_linux-64: 14.4.0, libstdcxx-devel_linux-64: 14.4.0, sysroot_linux-64: '', tzdata: ''}
  url: linux-64/gxx_impl_linux-64-14.4.0-hc436dd5_7.conda
  hash: {md5: 4061b18c1f94d4d6537355c373c3c2ee, sha256: 8082bf31bf210f55ab3e69bbc301e5131b8fe2986c743b4d4486d469dc737ac3}
  category: main
  optional: false
- name: gxx_linux-64
  version: 14.4.0
  manager: conda
  platform: linux-64
  dependencies: {binutils_linux-64: '', gcc_linux-64: ==14.4.0, gxx_impl_linux-64: 14.4.0.*, sysroot_linux-64: ''}
  url: linux-64/gxx_linux-64-14.4.0-h0047a55_2.conda
  hash: {md5: 3cda1392ec0bcd8b908073c6b75e78a4, sha256: 9801d3b03494c5530e6574eae1055d8b5bbb99d0ac75d3bca8757c17a2f3a001}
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
  version: 14.4.0
  manager: conda
  platform: linux-64
  dependencies: {__unix: ''}
  url: noarch/libgcc-devel_linux-64-14.4.0-hd9a9cd0_107.conda
  hash: {md5: 7ac840c44da447c572e42d3b8bec4fd5, sha256: fb09fdc5d12cc929ff0af73fbd7cf33be7b473a46fe11353a21ec1ffa468c657}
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
  version: 14.4.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14.4.0', libstdcxx: '>=14.4.0'}
  url: linux-64/libsanitizer-14.4.0-hf39dbba_7.conda
  hash: {md5: 0163aa93205e546cccb8ef3e2976c843, sha256: 7a4c47d699e6e9640aa8061f461ab31e71ba7d41994a451ea1e79a3801e8f6c3}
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
  version: 14.4.0
  manager: conda
  platform: linux-64
  dependencies: {__unix: ''}
  url: noarch/libstdcxx-devel_linux-64-14.4.0-ha5b54cb_107.conda
  hash: {md5: 1815acfc7f38970d76100a2d32c5e3f2, sha256: a518b2878cecd324082d334d36907156b68074b18736c111b15ff34efcb22aaf}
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
