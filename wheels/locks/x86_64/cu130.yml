# Written by `nox -s lock`. Each url is relative to the channel, so install it through nox.
version: 1
metadata:
  content_hash: {linux-64: 15c496db787f91f448a3b8038608e7d1b8b94bafcd6793c26eddb0d2bc25705b}
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms: [linux-64]
  sources: [environment.yml]
  custom_metadata: {input_sha256: 5ccc389616f6e33131fb8c8cbc616270d185518182217259a9e5e6925f05e2ab}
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
  version: 13.0.85
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=13.0,<13.1.0a0'}
  url: noarch/cuda-cccl_linux-64-13.0.85-ha770c72_0.conda
  hash: {md5: 9cdd4053158422e3ef9d7a3feb31e40d, sha256: a6e372858d440e3adcea6902a013f9e5df5794ac414532bf21340919565406fc}
  category: main
  optional: false
- name: cuda-crt-dev_linux-64
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=13.0,<13.1.0a0'}
  url: noarch/cuda-crt-dev_linux-64-13.0.88-ha770c72_0.conda
  hash: {md5: 99dddaab1ca61632434f37079fce52e9, sha256: dff9f97d3c8f47e1e4b6d486401d11a2d8aa9474a07adbd177b042a8cb640e1f}
  category: main
  optional: false
- name: cuda-crt-tools
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=13.0,<13.1.0a0'}
  url: linux-64/cuda-crt-tools-13.0.88-ha770c72_0.conda
  hash: {md5: d72c22960bc7ec9144bedaeb6138a261, sha256: c7fc9f3c3f0c51678dc92b1caa46dbce35a1dc6e6176771f0a87272a22a35256}
  category: main
  optional: false
- name: cuda-cudart
  version: 13.0.96
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart_linux-64: 13.0.96, cuda-version: '>=13.0,<13.1.0a0', libgcc: '>=14', libstdcxx: '>=14'}
  url: linux-64/cuda-cudart-13.0.96-hecca717_0.conda
  hash: {md5: b585052893126ed45c015bcab43ff12a, sha256: 22f6466441812649da65ef47792854e9552e566d7ac6c3682d81dbb480de529c}
  category: main
  optional: false
- name: cuda-cudart-dev
  version: 13.0.96
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart: 13.0.96, cuda-cudart-dev_linux-64: 13.0.96, cuda-cudart-static: 13.0.96, cuda-version: '>=13.0,<13.1.0a0', libgcc: '>=14', libstdcxx: '>=14'}
  url: linux-64/cuda-cudart-dev-13.0.96-hecca717_0.conda
  hash: {md5: 5e325914e6b2ed97a412e54755268217, sha256: 5af0357651051bc0a308eb007955d928dd6d6a5aafdc96e2868526fc2c87bda8}
  category: main
  optional: false
- name: cuda-cudart-dev_linux-64
  version: 13.0.96
  manager: conda
  platform: linux-64
  dependencies: {cuda-cccl_linux-64: '', cuda-cudart-static_linux-64: '', cuda-cudart_linux-64: '', cuda-version: '>=13.0,<13.1.0a0'}
  url: noarch/cuda-cudart-dev_linux-64-13.0.96-h376f20c_0.conda
  hash: {md5: 452f0e77df30da17b08e3295ef279df2, sha256: 9730992d8a9696cb740420a40340e8ae142e26ec42e0cb3a74c6bfb9f3d43d75}
  category: main
  optional: false
- name: cuda-cudart-static
  version: 13.0.96
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart-static_linux-64: 13.0.96, cuda-version: '>=13.0,<13.1.0a0', libgcc: '>=14', libstdcxx: '>=14'}
  url: linux-64/cuda-cudart-static-13.0.96-hecca717_0.conda
  hash: {md5: 36d04d463e960a0273fdb788c11b87e4, sha256: c158fb5fdb660181e480d50dcc9df40febeb313a9bbed71954093305373994ba}
  category: main
  optional: false
- name: cuda-cudart-static_linux-64
  version: 13.0.96
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=13.0,<13.1.0a0'}
  url: noarch/cuda-cudart-static_linux-64-13.0.96-h376f20c_0.conda
  hash: {md5: 3317a47036e9e0c31462454635c50457, sha256: b1b626540ff0e19f15036433f9c64aad5cc37b503e0cc7cbd4abeef678db63ab}
  category: main
  optional: false
- name: cuda-cudart_linux-64
  version: 13.0.96
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=13.0,<13.1.0a0'}
  url: noarch/cuda-cudart_linux-64-13.0.96-h376f20c_0.conda
  hash: {md5: c4bbc81db4cf35b6766436f2d774ead5, sha256: a24fc5d9d229328c4165c1e08a53717a804b70832ef5365ed3071c7e8ef2d72f}
  category: main
  optional: false
- name: cuda-cuobjdump
  version: 13.0.85
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-nvdisasm: '', cuda-version: '>=13.0,<13.1.0a0', libgcc: '>=14', libstdcxx: '>=14'}
  url: linux-64/cuda-cuobjdump-13.0.85-hffce074_0.conda
  hash: {md5: e497e1e8686d5b36bbe13520d0ace4a7, sha256: 88053a4b9e33d32be79f772ad290d3fe1d2a0d100814064e924d86cb8ccb298d}
  category: main
  optional: false
- name: cuda-driver-dev_linux-64
  version: 13.0.96
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=13.0,<13.1.0a0'}
  url: noarch/cuda-driver-dev_linux-64-13.0.96-h376f20c_0.conda
  hash: {md5: f44904debd095f95ad8e523f7d26eff9, sha256: 00baf846f6e109df717f8b1602118ad1c46e3ba9b1864d676e420e3544d416ac}
  category: main
  optional: false
- name: cuda-nvcc
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {cuda-nvcc_linux-64: 13.0.88.*, gcc_linux-64: '', gxx_linux-64: ''}
  url: linux-64/cuda-nvcc-13.0.88-hcdd1206_6.conda
  hash: {md5: 2bc9d18b9aad02cf5d3848587aa9ed3b, sha256: e33aa0be37c194af094121fcb982bd8db30bf30fb40038b8c838ff6976a9d7a8}
  category: main
  optional: false
- name: cuda-nvcc-dev_linux-64
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {cuda-crt-dev_linux-64: 13.0.88, cuda-nvvm-dev_linux-64: 13.0.88, cuda-version: '>=13.0,<13.1.0a0', libgcc: '>=6', libnvptxcompiler-dev_linux-64: 13.0.88}
  url: noarch/cuda-nvcc-dev_linux-64-13.0.88-he91c749_0.conda
  hash: {md5: 592146b39bcd34626389655523d8d39f, sha256: 9da527d5f0f4aa801d087def466deecec166fe89713aaccb94ef6dc392fcb912}
  category: main
  optional: false
- name: cuda-nvcc-impl
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {cuda-cudart: '>=13.0.88,<14.0a0', cuda-cudart-dev: '', cuda-nvcc-dev_linux-64: 13.0.88, cuda-nvcc-tools: 13.0.88, cuda-nvvm-impl: 13.0.88, cuda-version: '>=13.0,<13.1.0a0', libnvptxcompiler-dev: 13.0.88}
  url: linux-64/cuda-nvcc-impl-13.0.88-h85509e4_0.conda
  hash: {md5: 5eafe62a4236322ca351653d3dadab20, sha256: 259e1ae6a7729ef77b515e9a491f9f820ef0db1837b43f7156c58161fdb451ed}
  category: main
  optional: false
- name: cuda-nvcc-tools
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-crt-tools: 13.0.88, cuda-nvvm-tools: 13.0.88, cuda-version: '>=13.0,<13.1.0a0', libgcc: '>=12', libstdcxx: '>=12'}
  url: linux-64/cuda-nvcc-tools-13.0.88-he02047a_0.conda
  hash: {md5: 994f869d05c03cc1b5a9fc9911183a62, sha256: b9cd738b3bb8eeba112c423acc3a922a6526ed6b7c72d1857cf3ade55073dc76}
  category: main
  optional: false
- name: cuda-nvcc_linux-64
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-cudart-dev_linux-64: 13.0.*, cuda-driver-dev_linux-64: 13.0.*, cuda-nvcc-dev_linux-64: 13.0.88.*, cuda-nvcc-impl: 13.0.88.*, cuda-nvcc-tools: 13.0.88.*, sysroot_linux-64: '>=2.17,<3.0a0'}
  url: linux-64/cuda-nvcc_linux-64-13.0.88-hb2fc203_6.conda
  hash: {md5: 0e7671036dae68c3ca57a03da6f6a102, sha256: b1345681483c7f760d5bbd86f433461652a7579191d6b44ad3f54158d2658fd0}
  category: main
  optional: false
- name: cuda-nvdisasm
  version: 13.0.85
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-version: '>=13.0,<13.1.0a0', libgcc: '>=14', libstdcxx: '>=14'}
  url: linux-64/cuda-nvdisasm-13.0.85-hffce074_0.conda
  hash: {md5: 72fbc2f2b9d6932436df42ed750a8977, sha256: 92f611113585e50fa3277b1f307c13371bae73d51c72581c3464845722f640ef}
  category: main
  optional: false
- name: cuda-nvvm-dev_linux-64
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=13.0,<13.1.0a0'}
  url: noarch/cuda-nvvm-dev_linux-64-13.0.88-ha770c72_0.conda
  hash: {md5: 155fa228684274e8fe1227186a04d7f2, sha256: 65b4851cf4ad2fc906875d70ce85faf612d26fc0bb7dfe4266e5cc84994eab23}
  category: main
  optional: false
- name: cuda-nvvm-impl
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-version: '>=13.0,<13.1.0a0', libgcc: '>=12'}
  url: linux-64/cuda-nvvm-impl-13.0.88-h4bc722e_0.conda
  hash: {md5: bd78fee8953411bfe1e70b184756fa42, sha256: 1972fd15941a0f33c59e1f6b93045945cb1678b6efa0f8101c1cb24112093af5}
  category: main
  optional: false
- name: cuda-nvvm-tools
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cuda-version: '>=13.0,<13.1.0a0', libgcc: '>=12'}
  url: linux-64/cuda-nvvm-tools-13.0.88-h4bc722e_0.conda
  hash: {md5: 07a6762db5ed5ff0887a24ad1675375b, sha256: 248e9c7df5fe8aebe403dadc3ae79ae710d518d760ea9c0e9714c3b5e21800a5}
  category: main
  optional: false
- name: cuda-version
  version: '13.0'
  manager: conda
  platform: linux-64
  dependencies: {}
  url: noarch/cuda-version-13.0-hc7b4dd1_3.conda
  hash: {md5: 2f875735837c072c78894980f96c50df, sha256: b0511bf95bf784096866c8add22afe365ff534c5d87f033119653d6d3c57d4bc}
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
- name: libnvptxcompiler-dev
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=13.0,<13.1.0a0', libnvptxcompiler-dev_linux-64: 13.0.88}
  url: linux-64/libnvptxcompiler-dev-13.0.88-ha770c72_0.conda
  hash: {md5: 60fe2b4386aa893d66dea5b01326b3a6, sha256: 23990b93978cc18a316e31fe71f7a8bf5e1c54d561c73cad36a583aaef510b44}
  category: main
  optional: false
- name: libnvptxcompiler-dev_linux-64
  version: 13.0.88
  manager: conda
  platform: linux-64
  dependencies: {cuda-version: '>=13.0,<13.1.0a0'}
  url: noarch/libnvptxcompiler-dev_linux-64-13.0.88-ha770c72_0.conda
  hash: {md5: d9b0c4f42d730faf187ea126e075fe5f, sha256: fa318fe80e61e698db006103e6daaf1b8318db1974f332df8c8e2b698f987cfc}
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
