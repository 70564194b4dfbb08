# Written by `nox -s lock`. Each url is relative to the channel, so install it through nox.
version: 1
metadata:
  content_hash: {linux-64: a3f5035e0fbc825131c4c7f56b30d2c3f80379b2ba7fa145c55075a96bc780aa, linux-aarch64: 5f6de43636625b003054b4e5fdf2baed3a7ed4dcf36fe297df419050199c9034}
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms: [linux-64, linux-aarch64]
  sources: [environment.yml]
  custom_metadata: {input_sha256: 9a3bbde6bd0e607bd632013891eecdef7504169f3b9112d9cfd69981cf128183}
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
- name: _openmp_mutex
  version: '4.5'
  manager: conda
  platform: linux-aarch64
  dependencies: {libgomp: '>=7.5.0'}
  url: linux-aarch64/_openmp_mutex-4.5-20_gnu.conda
  hash: {md5: 468fd3bb9e1f671d36c2cbc677e56f1d, sha256: a2527b1d81792a0ccd2c05850960df119c2b6d8f5fdec97f2db7d25dc23b1068}
  category: main
  optional: false
- name: anyio
  version: 4.15.1
  manager: conda
  platform: linux-64
  dependencies: {idna: '>=2.8', python: '>=3.11', typing_extensions: '>=4.16.0'}
  url: noarch/anyio-4.15.1-pyh5ded981_1.conda
  hash: {md5: 33cdc5ba7c481b371f08f88e6c048c55, sha256: fc25a84c9c1ad4b48c136ad2363100e8b0faa3b0ab8985e61c9c8fa0b3431945}
  category: main
  optional: false
- name: argcomplete
  version: 3.7.2
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10'}
  url: noarch/argcomplete-3.7.2-pyhcf101f3_0.conda
  hash: {md5: 5185c9f9742daeffae5daae93c802bf7, sha256: 7a0e771e709b1620a914ba8a9590433c4a9fd84779d137216ac29ca50e959a1f}
  category: main
  optional: false
- name: argcomplete
  version: 3.7.2
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10'}
  url: noarch/argcomplete-3.7.2-pyhcf101f3_0.conda
  hash: {md5: 5185c9f9742daeffae5daae93c802bf7, sha256: 7a0e771e709b1620a914ba8a9590433c4a9fd84779d137216ac29ca50e959a1f}
  category: main
  optional: false
- name: attrs
  version: 26.1.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10'}
  url: noarch/attrs-26.1.0-pyhcf101f3_0.conda
  hash: {md5: c6b0543676ecb1fb2d7643941fe375f2, sha256: 1b6124230bb4e571b1b9401537ecff575b7b109cc3a21ee019f65e083b8399ab}
  category: main
  optional: false
- name: attrs
  version: 26.1.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10'}
  url: noarch/attrs-26.1.0-pyhcf101f3_0.conda
  hash: {md5: c6b0543676ecb1fb2d7643941fe375f2, sha256: 1b6124230bb4e571b1b9401537ecff575b7b109cc3a21ee019f65e083b8399ab}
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
- name: binutils_impl_linux-aarch64
  version: 2.46.1
  manager: conda
  platform: linux-aarch64
  dependencies: {ld_impl_linux-aarch64: 2.46.1, sysroot_linux-aarch64: '', zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-aarch64/binutils_impl_linux-aarch64-2.46.1-default_h5f4c503_103.conda
  hash: {md5: 1ebaa45e5556156b3c7bf5bd5c527634, sha256: 1827893f9d6aa13794196b1820b8003bfff0105774a323a61026a16cec6dc66d}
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
- name: binutils_linux-aarch64
  version: 2.46.1
  manager: conda
  platform: linux-aarch64
  dependencies: {binutils_impl_linux-aarch64: 2.46.1}
  url: linux-aarch64/binutils_linux-aarch64-2.46.1-default_hf1166c9_103.conda
  hash: {md5: 9074b4a634a2be79ee49cd85b54a7f34, sha256: 60e63ac488aac474f8a22ea465d317daa02fccd039cca75e288bd0fc37e8745a}
  category: main
  optional: false
- name: bzip2
  version: 1.0.8
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14'}
  url: linux-64/bzip2-1.0.8-hda65f42_10.conda
  hash: {md5: e675fabcf81499adc7edf58124fb1e01, sha256: 1a0d382c515ebf55f8ee1f38c8b81bc95af5c2acc42ad53b66bc5df932032f96}
  category: main
  optional: false
- name: bzip2
  version: 1.0.8
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=14'}
  url: linux-aarch64/bzip2-1.0.8-h4777abc_10.conda
  hash: {md5: fd544ef1c672d645bf78e5819cbb8f91, sha256: 24eacc8a20fd7c4616566178562bef7f9344eb4a8700cfc3180fa75a6ff9d39f}
  category: main
  optional: false
- name: c-ares
  version: 1.34.8
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15'}
  url: linux-64/c-ares-1.34.8-hebe6cf0_2.conda
  hash: {md5: 3ad2b403be8fc5612b9159e2ce621f69, sha256: 9c37cc233238adf366ea75b0e845662a5be07ceadf62e458183516369340274b}
  category: main
  optional: false
- name: ca-certificates
  version: 2026.10.18
  manager: conda
  platform: linux-64
  dependencies: {__unix: ''}
  url: noarch/ca-certificates-2026.10.18-hbd8a1cb_0.conda
  hash: {md5: f9f6a9cf041f31438b034dac016e6429, sha256: d65aa0c8990f34e1e86e6b505c8a149fea6cfbfcccef087a77c0bcb0b4fbe159}
  category: main
  optional: false
- name: ca-certificates
  version: 2026.10.18
  manager: conda
  platform: linux-aarch64
  dependencies: {__unix: ''}
  url: noarch/ca-certificates-2026.10.18-hbd8a1cb_0.conda
  hash: {md5: f9f6a9cf041f31438b034dac016e6429, sha256: d65aa0c8990f34e1e86e6b505c8a149fea6cfbfcccef087a77c0bcb0b4fbe159}
  category: main
  optional: false
- name: cachetools
  version: 7.2.1
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.11'}
  url: noarch/cachetools-7.2.1-pyhd8ed1ab_0.conda
  hash: {md5: 11846d9fb4ea153dde7040287a1e996d, sha256: 76bfcd1da89486fcbbeeb14904adbdcb62601e509e7ecc5ea08772fc8b09df9e}
  category: main
  optional: false
- name: cachetools
  version: 7.2.1
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.11'}
  url: noarch/cachetools-7.2.1-pyhd8ed1ab_0.conda
  hash: {md5: 11846d9fb4ea153dde7040287a1e996d, sha256: 76bfcd1da89486fcbbeeb14904adbdcb62601e509e7ecc5ea08772fc8b09df9e}
  category: main
  optional: false
- name: certifi
  version: 2026.10.18
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.11'}
  url: noarch/certifi-2026.10.18-pyhd8ed1ab_1.conda
  hash: {md5: a55b06bbfa3a04aa5cf118514c42a4ff, sha256: 73d5de1c8e6f19fa6e4917da64f68870ed5642061b60811d1d08232ea4387673}
  category: main
  optional: false
- name: cffi
  version: 2.1.1
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libffi: '>=3.7.0,<3.8.0a0', libgcc: '>=15', pycparser: '', python: '>=3.11,<3.12.0a0', python_abi: 3.11.*}
  url: linux-64/cffi-2.1.1-py311h904a5e5_3.conda
  hash: {md5: 6c91369847e5ec8456c8af44e6d99986, sha256: 1f9c8856b629d9c546cd6574345e7d3621f59fdde8c2902b88e00f09764d6295}
  category: main
  optional: false
- name: cmake
  version: 4.4.4
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', bzip2: '>=1.0.8,<2.0a0', libcurl: '>=8.22.0,<9.0a0', libexpat: '>=2.8.5,<3.0a0', libgcc: '>=15', liblzma: '>=5.8.3,<6.0a0', libstdcxx: '>=15', libuv: '>=1.52.1,<2.0a0', libzlib: '>=1.3.2,<2.0a0', ncurses: '>=6.6,<7.0a0', rhash: '>=1.4.6,<2.0a0', zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-64/cmake-4.4.4-hff7ac6b_0.conda
  hash: {md5: f58ffc242c3ecbf9753d1f7dc6b91276, sha256: 1c04749bc4a45d5712ba81d7bf38204f6f3a53803b8c223571e7a0a1e1dbbebf}
  category: main
  optional: false
- name: colorama
  version: 0.4.6
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.9'}
  url: noarch/colorama-0.4.6-pyhd8ed1ab_1.conda
  hash: {md5: 962b9857ee8e7018c22f2776ffa0b2d7, sha256: ab29d57dc70786c1269633ba3dff20288b81664d3ff8d21af995742e2bb03287}
  category: main
  optional: false
- name: colorama
  version: 0.4.6
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.9'}
  url: noarch/colorama-0.4.6-pyhd8ed1ab_1.conda
  hash: {md5: 962b9857ee8e7018c22f2776ffa0b2d7, sha256: ab29d57dc70786c1269633ba3dff20288b81664d3ff8d21af995742e2bb03287}
  category: main
  optional: false
- name: colorlog
  version: 6.12.0
  manager: conda
  platform: linux-64
  dependencies: {__unix: '', python: '>=3.11'}
  url: noarch/colorlog-6.12.0-pyhfa0c392_0.conda
  hash: {md5: 6e6d2dc146007c0b1562b9a1c8f3a7aa, sha256: 2a64c3fe877bb14aa9e5b6c409c5c119947aa15d5cdcec2211c80e1ee51789b6}
  category: main
  optional: false
- name: colorlog
  version: 6.12.0
  manager: conda
  platform: linux-aarch64
  dependencies: {__unix: '', python: '>=3.11'}
  url: noarch/colorlog-6.12.0-pyhfa0c392_0.conda
  hash: {md5: 6e6d2dc146007c0b1562b9a1c8f3a7aa, sha256: 2a64c3fe877bb14aa9e5b6c409c5c119947aa15d5cdcec2211c80e1ee51789b6}
  category: main
  optional: false
- name: dependency-groups
  version: 1.3.1
  manager: conda
  platform: linux-64
  dependencies: {packaging: '', python: '>=3.9', tomli: ''}
  url: noarch/dependency-groups-1.3.1-pyhe01879c_0.conda
  hash: {md5: b36dcdb7288182d4ddadb60c489f3d62, sha256: dedddeb6e87dbc186b0cee88c9d3973e6dc65e1c939668f33b2fa8bbdb8bb5d8}
  category: main
  optional: false
- name: dependency-groups
  version: 1.3.1
  manager: conda
  platform: linux-aarch64
  dependencies: {packaging: '', python: '>=3.9', tomli: ''}
  url: noarch/dependency-groups-1.3.1-pyhe01879c_0.conda
  hash: {md5: b36dcdb7288182d4ddadb60c489f3d62, sha256: dedddeb6e87dbc186b0cee88c9d3973e6dc65e1c939668f33b2fa8bbdb8bb5d8}
  category: main
  optional: false
- name: distlib
  version: 0.4.3
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10'}
  url: noarch/distlib-0.4.3-pyhcf101f3_0.conda
  hash: {md5: 58638f77697c4f6726753eb8be34818b, sha256: e2753997b8bd34205f42be01b8bab8037423dc30c02a1ec12de23e5b4c0b0a2e}
  category: main
  optional: false
- name: distlib
  version: 0.4.3
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10'}
  url: noarch/distlib-0.4.3-pyhcf101f3_0.conda
  hash: {md5: 58638f77697c4f6726753eb8be34818b, sha256: e2753997b8bd34205f42be01b8bab8037423dc30c02a1ec12de23e5b4c0b0a2e}
  category: main
  optional: false
- name: filelock
  version: 4.2.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.11'}
  url: noarch/filelock-4.2.0-pyhd8ed1ab_0.conda
  hash: {md5: 46429a2b4fd06a71dbc4ff6cbebc969d, sha256: d403ff057b7b3368008636a2695b579a6e3afbfc6c08af62fe3bf33394a212ce}
  category: main
  optional: false
- name: filelock
  version: 4.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.11'}
  url: noarch/filelock-4.2.0-pyhd8ed1ab_0.conda
  hash: {md5: 46429a2b4fd06a71dbc4ff6cbebc969d, sha256: d403ff057b7b3368008636a2695b579a6e3afbfc6c08af62fe3bf33394a212ce}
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
- name: gcc_impl_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {binutils_impl_linux-aarch64: '>=2.46.1', libgcc: '>=13.4.0', libgcc-devel_linux-aarch64: 13.4.0, libgomp: '>=13.4.0', libsanitizer: 13.4.0, libstdcxx: '>=13.4.0', libstdcxx-devel_linux-aarch64: 13.4.0, sysroot_linux-aarch64: ''}
  url: linux-aarch64/gcc_impl_linux-aarch64-13.4.0-h3b7ea43_20.conda
  hash: {md5: 1b487f86697eceae7ef2315069a667e5, sha256: 46c56d49aeacd477a98cc8962ae6af383af1c2464a97eb54eabfae4a302d0809}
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
- name: gcc_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {binutils_linux-aarch64: '', gcc_impl_linux-aarch64: 13.4.0.*, sysroot_linux-aarch64: ''}
  url: linux-aarch64/gcc_linux-aarch64-13.4.0-hb656077_28.conda
  hash: {md5: 47f5d86643c01a7dd3c8a0a15fe15672, sha256: d6723b421fd40e1702b9918b65ccbfb3f0c4191855c6a0e1cc0a29231e9b1a2a}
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
- name: gxx_impl_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {gcc_impl_linux-aarch64: 13.4.0, libstdcxx-devel_linux-aarch64: 13.4.0, sysroot_linux-aarch64: '', tzdata: ''}
  url: linux-aarch64/gxx_impl_linux-aarch64-13.4.0-hde1a13e_20.conda
  hash: {md5: 20e75a979102c32185bd1239a1b8a2df, sha256: 81bb5bc4fc1778f8699a4d675b45ccf81ad974fdb0bbb063e0bcf3cee9977776}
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
- name: gxx_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {binutils_linux-aarch64: '', gcc_linux-aarch64: ==13.4.0, gxx_impl_linux-aarch64: 13.4.0.*, sysroot_linux-aarch64: ''}
  url: linux-aarch64/gxx_linux-aarch64-13.4.0-h08fb88d_28.conda
  hash: {md5: 2d475ca8affcdfffd9b6049ad65e2fae, sha256: 6ae2d5c272077d27e1dc431477f8b1c3f007fab4a3072e175dab893d8aa95922}
  category: main
  optional: false
- name: h11
  version: 0.16.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10', typing_extensions: ''}
  url: noarch/h11-0.16.0-pyhcf101f3_1.conda
  hash: {md5: b8993c19b0c32a2f7b66cbb58ca27069, sha256: 96cac6573fd35ae151f4d6979bab6fbc90cb6b1fb99054ba19eb075da9822fcb}
  category: main
  optional: false
- name: h2
  version: 4.4.1
  manager: conda
  platform: linux-64
  dependencies: {hpack: '>=4.2,<5', hyperframe: '>=6.1,<7', python: '>=3.10'}
  url: noarch/h2-4.4.1-pyhcf101f3_0.conda
  hash: {md5: e652ac7756069c456d0da2a922cd7df5, sha256: 307dd6ec90140c3cf4171071b0e5e870abec314f4565c1edd5bc433e942cdcc0}
  category: main
  optional: false
- name: hpack
  version: 4.2.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10'}
  url: noarch/hpack-4.2.0-pyhd8ed1ab_0.conda
  hash: {md5: b395909221b9bd1df066e5930e18855b, sha256: fdcea5d7cb314485d3907192ef024c704311548c5b0cbeb390cd1951051e29d2}
  category: main
  optional: false
- name: httpcore
  version: 1.0.9
  manager: conda
  platform: linux-64
  dependencies: {anyio: '>=4.0,<5.0', certifi: '', h11: '>=0.16', h2: '>=3,<5', python: '>=3.9', sniffio: 1.*}
  url: noarch/httpcore-1.0.9-pyh29332c3_0.conda
  hash: {md5: 4f14640d58e2cc0aa0819d9d8ba125bb, sha256: 04d49cb3c42714ce533a8553986e1642d0549a05dc5cc48e0d43ff5be6679a5b}
  category: main
  optional: false
- name: httpx
  version: 0.28.1
  manager: conda
  platform: linux-64
  dependencies: {anyio: '', certifi: '', httpcore: 1.*, idna: '', python: '>=3.9'}
  url: noarch/httpx-0.28.1-pyhd8ed1ab_0.conda
  hash: {md5: d6989ead454181f4f9bc987d3dc4e285, sha256: cd0f1de3697b252df95f98383e9edb1d00386bfdd03fdf607fa42fe5fcb09950}
  category: main
  optional: false
- name: humanize
  version: 4.16.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10'}
  url: noarch/humanize-4.16.0-pyhd8ed1ab_0.conda
  hash: {md5: b3f48b389787b514572ccddd67af3ae2, sha256: 521d801b5620e9365a07d00e61be00b3b92ffe1b3ec900a23b98cb103a049f60}
  category: main
  optional: false
- name: humanize
  version: 4.16.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10'}
  url: noarch/humanize-4.16.0-pyhd8ed1ab_0.conda
  hash: {md5: b3f48b389787b514572ccddd67af3ae2, sha256: 521d801b5620e9365a07d00e61be00b3b92ffe1b3ec900a23b98cb103a049f60}
  category: main
  optional: false
- name: hyperframe
  version: 6.1.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.9'}
  url: noarch/hyperframe-6.1.0-pyhd8ed1ab_0.conda
  hash: {md5: 8e6923fc12f1fe8f8c4e5c9f343256ac, sha256: 77af6f5fe8b62ca07d09ac60127a30d9069fdc3c68d6b256754d0ffb1f7779f8}
  category: main
  optional: false
- name: icu
  version: '78.3'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14', libstdcxx: '>=14'}
  url: linux-64/icu-78.3-py310h44b86e0_2.conda
  hash: {md5: 72a381cbad04f24b1c2a43ef707f45b4, sha256: 9f07834f0c546ab14d885ce0366285f61f44e326c0edd1fc63b8294e113ae432}
  category: main
  optional: false
- name: icu
  version: '78.3'
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=14', libstdcxx: '>=14'}
  url: linux-aarch64/icu-78.3-py311h3512406_2.conda
  hash: {md5: b35bbb1b957440ed742f35fb96eb7f1c, sha256: 54d921defd947adb58a90e10203d3bfe6c1f209f5f1a1ad2c6a9f7617f2fb59e}
  category: main
  optional: false
- name: idna
  version: '3.20'
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.11'}
  url: noarch/idna-3.20-pyh5ded981_0.conda
  hash: {md5: ee73be987f9de9ea5c2fdaeefa7b6491, sha256: e044b1ec829e2e24f971fa3f3408eb26f1db836e521a58f08b0fd9a03fee47be}
  category: main
  optional: false
- name: importlib_resources
  version: 7.1.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10', zipp: '>=3.1.0'}
  url: noarch/importlib_resources-7.1.0-pyhd8ed1ab_0.conda
  hash: {md5: 0ba6225c279baf7ea9473a62ea0ec9ae, sha256: a563a51aa522998172838e867e6dedcf630bc45796e8612f5a1f6d73e9c8125a}
  category: main
  optional: false
- name: importlib_resources
  version: 7.1.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10', zipp: '>=3.1.0'}
  url: noarch/importlib_resources-7.1.0-pyhd8ed1ab_0.conda
  hash: {md5: 0ba6225c279baf7ea9473a62ea0ec9ae, sha256: a563a51aa522998172838e867e6dedcf630bc45796e8612f5a1f6d73e9c8125a}
  category: main
  optional: false
- name: jinja2
  version: 3.1.6
  manager: conda
  platform: linux-64
  dependencies: {markupsafe: '>=2.0', python: '>=3.10'}
  url: noarch/jinja2-3.1.6-pyhcf101f3_1.conda
  hash: {md5: 04558c96691bed63104678757beb4f8d, sha256: fc9ca7348a4f25fed2079f2153ecdcf5f9cf2a0bc36c4172420ca09e1849df7b}
  category: main
  optional: false
- name: jinja2
  version: 3.1.6
  manager: conda
  platform: linux-aarch64
  dependencies: {markupsafe: '>=2.0', python: '>=3.10'}
  url: noarch/jinja2-3.1.6-pyhcf101f3_1.conda
  hash: {md5: 04558c96691bed63104678757beb4f8d, sha256: fc9ca7348a4f25fed2079f2153ecdcf5f9cf2a0bc36c4172420ca09e1849df7b}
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
- name: kernel-headers_linux-aarch64
  version: 4.18.0
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: noarch/kernel-headers_linux-aarch64-4.18.0-h05a177a_9.conda
  hash: {md5: bb3b7cad9005f2cbf9d169fb30263f3e, sha256: 5d224bf4df9bac24e69de41897c53756108c5271a0e5d2d2f66fd4e2fbc1d84b}
  category: main
  optional: false
- name: keyutils
  version: 1.6.3
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15'}
  url: linux-64/keyutils-1.6.3-h7cc23a3_1.conda
  hash: {md5: ba55d1b89fd7775e67de8291029b4059, sha256: dd053c96dcb0dcfd59422aefea9d2fe937a190167f34fba7893ec1e10a7e8963}
  category: main
  optional: false
- name: krb5
  version: 1.22.2
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', keyutils: '>=1.6.3,<2.0a0', libedit: '>=3.1.20250104,<3.2.0a0,>=3.1.20250104,<4.0a0', libgcc: '>=15', libstdcxx: '>=15', openssl: '>=3.5.7,<4.0a0'}
  url: linux-64/krb5-1.22.2-hbc21106_2.conda
  hash: {md5: 53318d715316929a574f83591308b1f8, sha256: 2a5c38c85e63df84c4e69ee71439841ce570d259ae3060627bb9a49a938d66f4}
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
- name: ld_impl_linux-aarch64
  version: 2.46.1
  manager: conda
  platform: linux-aarch64
  dependencies: {zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-aarch64/ld_impl_linux-aarch64-2.46.1-default_h1979696_103.conda
  hash: {md5: ca781d8b499c39ddfe10e55a0347d6d9, sha256: 516808982ad26ebdc4a9d8f71ee86ea55d0bc95382b7bca80620e0ac220971f3}
  category: main
  optional: false
- name: libcurl
  version: 8.23.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', krb5: '>=1.22.2,<1.23.0a0', libgcc: '>=15', libnghttp2: '>=1.68.1,<2.0a0', libpsl: '>=0.23.1,<0.24.0a0', libssh2: '>=1.11.1,<2.0a0', libzlib: '>=1.3.2,<2.0a0', openssl: '>=3.5.9,<4.0a0', zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-64/libcurl-8.23.0-ha042cf0_0.conda
  hash: {md5: 0ad16151226df493aed967f0efce0e80, sha256: d2db14d80efb4f2e76e76561c633f1767f7543987f2bcb54a067a9d264d432ab}
  category: main
  optional: false
- name: libedit
  version: 3.1.20260512
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14', ncurses: '>=6.6,<7.0a0'}
  url: linux-64/libedit-3.1.20260512-pl5321h373387f_0.conda
  hash: {md5: 27dbd7e2984b8fe48e069379636ccfdd, sha256: 45301f14f4eb66da57cfaf2d265f3eeee73f8b07e99614ee3afc5b26eea91126}
  category: main
  optional: false
- name: libev
  version: '4.33'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14'}
  url: linux-64/libev-4.33-h280c20c_3.conda
  hash: {md5: 7bc31538d6e3fb349e897353969237ec, sha256: e4418f68d01a6307c4431b585c71b584f40189877364e542ee87deb777f5e85b}
  category: main
  optional: false
- name: libexpat
  version: 2.8.5
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15'}
  url: linux-64/libexpat-2.8.5-hd2095e1_0.conda
  hash: {md5: 72cfd2b95b0540247220b42f58a148d7, sha256: 6de73033a7c5f712c9c5a54124e4581e025691029835e5bceaf10a333a7e7bc0}
  category: main
  optional: false
- name: libexpat
  version: 2.8.5
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=15'}
  url: linux-aarch64/libexpat-2.8.5-h4154aff_0.conda
  hash: {md5: e5a973222327d9183c25eddfc3a80828, sha256: d155b9ee74abac0865095a66ebb008be967937a6deea6e7666ba01ead4a155fc}
  category: main
  optional: false
- name: libffi
  version: 3.7.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15'}
  url: linux-64/libffi-3.7.0-h81df57d_1.conda
  hash: {md5: 6525a0b06aa4fd390795f0740636a9dd, sha256: c8c7583ef063bc3c430f1d48298e5ad24f796a35c22ed5b14183325825a61106}
  category: main
  optional: false
- name: libffi
  version: 3.5.2
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=14'}
  url: linux-aarch64/libffi-3.5.2-h376a255_0.conda
  hash: {md5: 2f364feefb6a7c00423e80dcb12db62a, sha256: 3df4c539449aabc3443bbe8c492c01d401eea894603087fca2917aa4e1c2dea9}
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
- name: libgcc
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {_openmp_mutex: '>=4.5'}
  url: linux-aarch64/libgcc-16.2.0-h205dda4_7.conda
  hash: {md5: 489d5c9dc62265b3f6a57f9a106f1caf, sha256: eae7a3449d5a3b5351c5427137c076cc3fc826645c7bfc42dc10772b783826f1}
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
- name: libgcc-devel_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {__unix: ''}
  url: noarch/libgcc-devel_linux-aarch64-13.4.0-h7bedc8d_120.conda
  hash: {md5: 8ee946b9978bf7309440860aa77d0d57, sha256: fa7e6605f2985a92d93e89e16f71ae7d75caa4965bc9f7854eaec8fd6c203b59}
  category: main
  optional: false
- name: libgcc-ng
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: 16.2.0}
  url: linux-aarch64/libgcc-ng-16.2.0-he9431aa_7.conda
  hash: {md5: 2fb8fda15618277477f6dfd0e3c0d4a9, sha256: d7502682cfce6f51aabd40bba63cd6b46db3d3e4b67abdb00f54ae72332523db}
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
- name: libgomp
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: linux-aarch64/libgomp-16.2.0-h8acb6b2_7.conda
  hash: {md5: 259ded79ac497cfbcf5434540e8b81b6, sha256: 4406fd67c5beeb99b9372f9bf07aa3e40ca141e337eceebac3ff64aa72799494}
  category: main
  optional: false
- name: liblzma
  version: 5.8.3
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14'}
  url: linux-64/liblzma-5.8.3-hb03c661_1.conda
  hash: {md5: 1390b7c5ac0b1d8e447bc5efa6d3c8c2, sha256: 9787df8c22a59c9a70d3e5a10db9ad663485e75e9ccc3f09bd092cb7b95e0dab}
  category: main
  optional: false
- name: liblzma
  version: 5.8.3
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=14'}
  url: linux-aarch64/liblzma-5.8.3-he30d5cf_1.conda
  hash: {md5: e0e6411a60d00186eec7c73f4118ab67, sha256: f760669fd1cea27f689f411c0d5488e26ce50e382c9b63e4ad348f959850124a}
  category: main
  optional: false
- name: libnghttp2
  version: 1.68.1
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', c-ares: '>=1.34.8,<2.0a0', libev: '>=4.33,<4.34.0a0,>=4.33,<5.0a0', libgcc: '>=15', libstdcxx: '>=15', libzlib: '>=1.3.2,<2.0a0', openssl: '>=3.5.7,<4.0a0'}
  url: linux-64/libnghttp2-1.68.1-h74cf4be_1.conda
  hash: {md5: 75d211f04ac87506f1f43420712a69fe, sha256: 11a2f54a6f391e25738bce0023e6ef499600147bbcf21c1fa69d2e251b03cc6a}
  category: main
  optional: false
- name: libnsl
  version: 2.0.1
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=13'}
  url: linux-64/libnsl-2.0.1-hb9d3cd8_1.conda
  hash: {md5: d864d34357c3b65a4b731f78c0801dc4, sha256: 927fe72b054277cde6cb82597d0fcf6baf127dcbce2e0a9d8925a68f1265eef5}
  category: main
  optional: false
- name: libnsl
  version: 2.0.1
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=13'}
  url: linux-aarch64/libnsl-2.0.1-h86ecc28_1.conda
  hash: {md5: d5d58b2dc3e57073fe22303f5fed4db7, sha256: c0dc4d84198e3eef1f37321299e48e2754ca83fd12e6284754e3cb231357c3a5}
  category: main
  optional: false
- name: libpsl
  version: 0.23.1
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', icu: '>=78.3,<79.0a0', libgcc: '>=15', libstdcxx: '>=15'}
  url: linux-64/libpsl-0.23.1-hd9e3e90_1.conda
  hash: {md5: 77be60417aa572afcb48cbe0f967401d, sha256: 09e8effdc89bc5d021349318d32b85594f5b8d8e3ab8f90a85b81f8fe695a566}
  category: main
  optional: false
- name: libpython
  version: 3.11.17
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15'}
  url: linux-64/libpython-3.11.17-ha57cdbe_2_cpython.conda
  hash: {md5: cb04e9b70b164bd183486d383730cd02, sha256: 0ea77899926834769e1878e319615d1af1735127941456a646aa255f0b09043b}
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
- name: libsanitizer
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=13.4.0', libstdcxx: '>=13.4.0'}
  url: linux-aarch64/libsanitizer-13.4.0-he8df488_20.conda
  hash: {md5: 1b313ce963a85bfbd6be89b7a482c9ba, sha256: d6221501f7c6058d7eb4a95d0b18f415d0a76c8067b55d8085dc51b2eccbe799}
  category: main
  optional: false
- name: libsqlite
  version: 3.54.1
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', icu: '>=78.3,<79.0a0', libgcc: '>=15', libzlib: '>=1.3.2,<2.0a0'}
  url: linux-64/libsqlite-3.54.1-h13e7031_0.conda
  hash: {md5: 8f15f0ec9b69344df5c3bb5cce1751a1, sha256: 07b3c98282022f05781122d073f84e944bfb4299946e8457ece3ce6c384ff78e}
  category: main
  optional: false
- name: libsqlite
  version: 3.53.4
  manager: conda
  platform: linux-aarch64
  dependencies: {icu: '>=78.3,<79.0a0', libgcc: '>=15', libzlib: '>=1.3.2,<2.0a0'}
  url: linux-aarch64/libsqlite-3.53.4-h399dd60_1.conda
  hash: {md5: 27e16aa1f45c787aa181549be6f209f4, sha256: fae75e68e9dbc3c90dcf93d4bae6315f1330c95aaf1404a721e8468266c23475}
  category: main
  optional: false
- name: libssh2
  version: 1.11.1
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14', libzlib: '>=1.3.2,<2.0a0', openssl: '>=3.5.7,<4.0a0'}
  url: linux-64/libssh2-1.11.1-h6154650_1.conda
  hash: {md5: 5c526561e1d2a2e071941174eae84557, sha256: 7e463000fa1cba3f3a6597b776f6ab301d425a96e3bc20d0d9d76a3b9f237aa3}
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
- name: libstdcxx
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: 16.2.0}
  url: linux-aarch64/libstdcxx-16.2.0-hef695bb_7.conda
  hash: {md5: 6c823668e78160957d1b061ceec15c2c, sha256: b241a3acfa9cdb1359112864a1241225533c92642de3000d52ae65ef5d3a9786}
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
- name: libstdcxx-devel_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {__unix: ''}
  url: noarch/libstdcxx-devel_linux-aarch64-13.4.0-hfee918e_120.conda
  hash: {md5: 2bf810929547487060d2e479db8fcfbb, sha256: f4c6df2f428657e056984a98ae4212277d79af3127f085254d8a2722d075cb39}
  category: main
  optional: false
- name: libuuid
  version: 2.42.4
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15'}
  url: linux-64/libuuid-2.42.4-hcfc3c73_0.conda
  hash: {md5: 54a948337e66706380ff24d6b5fde63f, sha256: f34b8d1de9a2bf62476d8608057d9b8a918d97444236dc53a47128f2fae79041}
  category: main
  optional: false
- name: libuuid
  version: 2.42.4
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=15'}
  url: linux-aarch64/libuuid-2.42.4-hd6fdeab_0.conda
  hash: {md5: 9d63e86dc027166aaaeb0c99a0a90fd7, sha256: 4d94770cc7c47eb4a0d7b92f16d7a450506d1a82406d63c987d6208ab2fb8a16}
  category: main
  optional: false
- name: libuv
  version: 1.52.1
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14'}
  url: linux-64/libuv-1.52.1-h280c20c_1.conda
  hash: {md5: 01c4ed87826af55996768af6dbc936b4, sha256: 67761d0206f84140047a367eaf9befe03a7e157a29ee25aee0047b40801cc6b6}
  category: main
  optional: false
- name: libxcrypt
  version: 4.4.38
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14'}
  url: linux-64/libxcrypt-4.4.38-h280c20c_0.conda
  hash: {md5: f7a7ff5a6ab331e037abd34f379a631d, sha256: f7e9292dd219a6435bbb1223da9586c3e70d66d169c5a92f08db3f2127df04e9}
  category: main
  optional: false
- name: libxcrypt
  version: 4.4.36
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc-ng: '>=12'}
  url: linux-aarch64/libxcrypt-4.4.36-h31becfc_1.conda
  hash: {md5: b4df5d7d4b63579d081fd3a4cf99740e, sha256: 6b46c397644091b8a26a3048636d10b989b1bf266d4be5e9474bf763f828f41f}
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
- name: libzlib
  version: 1.3.2
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: linux-aarch64/libzlib-1.3.2-hdc9db2a_3.conda
  hash: {md5: bd534c2fbe56d8c2ea3b2d8f5e12bca8, sha256: 76efa6cc9d7e6f5ee3bbca0939f64054af2bdfb3c3632531f8e633cf6c2ea41e}
  category: main
  optional: false
- name: markupsafe
  version: 3.0.4
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15', python: '', python_abi: 3.11.*}
  url: linux-64/markupsafe-3.0.4-py311h364832d_1.conda
  hash: {md5: 34baa7315936ae51248b07a9a0ce954d, sha256: b751f3c1f1a562eaf7a5896c3789be96e5dd30384cf2b8bcbf9f4a76941eb1a6}
  category: main
  optional: false
- name: markupsafe
  version: 3.0.3
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10'}
  url: noarch/markupsafe-3.0.3-pyh7db6752_1.conda
  hash: {md5: 10eb521188e6a175f4c5544b0f9fc7e3, sha256: 07b5ce26eb0baada927fb29857ebb124bcaa04cb1611e3c0311b66b89c38b875}
  category: main
  optional: false
- name: ncurses
  version: '6.6'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14'}
  url: linux-64/ncurses-6.6-hdb14827_1.conda
  hash: {md5: ee6c0cd80a60961a1f48aa3e0b91f986, sha256: 5d46557214ed184381dafe835b7c94a474a1c3b307a08a250b1ea4779b44ffb3}
  category: main
  optional: false
- name: ncurses
  version: '6.6'
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=14'}
  url: linux-aarch64/ncurses-6.6-h2b6f883_1.conda
  hash: {md5: c3b4349171ca987ff33a1de61f7b3f96, sha256: d69a04914139627f0a6bfd19412d6c7f1e37edc896af84a6011e07e8bc1e69fa}
  category: main
  optional: false
- name: ninja
  version: 1.13.2
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14', libstdcxx: '>=14'}
  url: linux-64/ninja-1.13.2-h171cf75_1.conda
  hash: {md5: 2db7a395d7dc2b6ed5effaf68fb99443, sha256: 2b5f2e865122f9fc0637f520a7cb22e16b9727b2db6761ee16cb5e6404412c81}
  category: main
  optional: false
- name: nox
  version: 2026.2.9
  manager: conda
  platform: linux-64
  dependencies: {argcomplete: '>=1.9.4,<4.0', attrs: '>=24.1', colorlog: '>=2.6.1,<7.0.0', dependency-groups: '>=1.1', humanize: '', importlib_resources: '', jinja2: '', packaging: '>=22', pbs-installer: '', python: '>=3.10', tomli: '>=1', tox: '>=4', virtualenv: '>=20.15'}
  url: noarch/nox-2026.2.9-pyhcf101f3_0.conda
  hash: {md5: f59e57ff0cf84c21b070c206bbaa27db, sha256: 1a6d49c956a739041dbbe5f061ec6c2d92428e89f1089612978bff95e5c2c92c}
  category: main
  optional: false
- name: nox
  version: 2026.2.9
  manager: conda
  platform: linux-aarch64
  dependencies: {argcomplete: '>=1.9.4,<4.0', attrs: '>=24.1', colorlog: '>=2.6.1,<7.0.0', dependency-groups: '>=1.1', humanize: '', importlib_resources: '', jinja2: '', packaging: '>=22', pbs-installer: '', python: '>=3.10', tomli: '>=1', tox: '>=4', virtualenv: '>=20.15'}
  url: noarch/nox-2026.2.9-pyhcf101f3_0.conda
  hash: {md5: f59e57ff0cf84c21b070c206bbaa27db, sha256: 1a6d49c956a739041dbbe5f061ec6c2d92428e89f1089612978bff95e5c2c92c}
  category: main
  optional: false
- name: openssl
  version: 3.6.5
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', ca-certificates: '', libgcc: '>=15'}
  url: linux-64/openssl-3.6.5-h781a0a9_0.conda
  hash: {md5: 5a51a2ea653f120240b1a9bf76e0aae9, sha256: 9c1533f1cf784f0e250919c0c9762d0b0e6bc727a79290ffb7cea1ceca1d038c}
  category: main
  optional: false
- name: openssl
  version: 3.6.5
  manager: conda
  platform: linux-aarch64
  dependencies: {ca-certificates: '', libgcc: '>=15'}
  url: linux-aarch64/openssl-3.6.5-he6ad1d5_0.conda
  hash: {md5: 92aec5ec417d2ce9ae109e6c5ad377ff, sha256: 238136f1df197ecd89bafd728a34d0642176f3170423d13d8276746d675a9485}
  category: main
  optional: false
- name: packaging
  version: '26.3'
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.9'}
  url: noarch/packaging-26.3-pyhc364b38_0.conda
  hash: {md5: 936687ed80f295a1f5dbcf8bd34c252c, sha256: c432626b16768b8dab228bfb706f7060c2d462a21c516d240f68f2f902b5a044}
  category: main
  optional: false
- name: packaging
  version: '26.3'
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.9'}
  url: noarch/packaging-26.3-pyhc364b38_0.conda
  hash: {md5: 936687ed80f295a1f5dbcf8bd34c252c, sha256: c432626b16768b8dab228bfb706f7060c2d462a21c516d240f68f2f902b5a044}
  category: main
  optional: false
- name: pbs-installer
  version: 2026.10.3
  manager: conda
  platform: linux-64
  dependencies: {httpx: '', python: '>=3.11', zstandard: ''}
  url: noarch/pbs-installer-2026.10.3-pyhd8ed1ab_0.conda
  hash: {md5: d4fd5f00221a4cd17ccce4c9912e54fa, sha256: 6f3b723bc75856edadc614fffd297ba56706a0f4bdb1abf27a831bc3c929970a}
  category: main
  optional: false
- name: pbs-installer
  version: 2025.8.18
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.9'}
  url: noarch/pbs-installer-2025.8.18-pyhd8ed1ab_0.conda
  hash: {md5: c420bde4bf7fa95618fee5fe4f905bda, sha256: e138a65ae0473dac246251c4051598ea46c6deabc48577f85b5094d5fbdcfb1f}
  category: main
  optional: false
- name: pip
  version: 26.2.1
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10,<3.13.0a0', setuptools: '', wheel: ''}
  url: noarch/pip-26.2.1-pyh8b19718_0.conda
  hash: {md5: 77b6cf3b0689d9fc68561df0db9b856d, sha256: c205bae42eb11b364fe3663a817cbcbc20a8ef544c6b2ff6f391013487117259}
  category: main
  optional: false
- name: pip
  version: 26.2.1
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10,<3.13.0a0', setuptools: '', wheel: ''}
  url: noarch/pip-26.2.1-pyh8b19718_0.conda
  hash: {md5: 77b6cf3b0689d9fc68561df0db9b856d, sha256: c205bae42eb11b364fe3663a817cbcbc20a8ef544c6b2ff6f391013487117259}
  category: main
  optional: false
- name: platformdirs
  version: 4.13.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.11'}
  url: noarch/platformdirs-4.13.0-pyh5ded981_0.conda
  hash: {md5: 35cc2a176fc6f886d6efa41ecb5f1de0, sha256: e75e5e85e0039c77f8b707baa862f029f25a582ff158bcae36cf361a409eaf59}
  category: main
  optional: false
- name: platformdirs
  version: 4.13.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.11'}
  url: noarch/platformdirs-4.13.0-pyh5ded981_0.conda
  hash: {md5: 35cc2a176fc6f886d6efa41ecb5f1de0, sha256: e75e5e85e0039c77f8b707baa862f029f25a582ff158bcae36cf361a409eaf59}
  category: main
  optional: false
- name: pluggy
  version: 1.7.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.11'}
  url: noarch/pluggy-1.7.0-pyh5ded981_0.conda
  hash: {md5: 50c6bcd41b7ceaaeeea8852e3198663e, sha256: 34c40106bc3172b3a47656e84837e13a5d4829d413d65f30fb214e7568a09cea}
  category: main
  optional: false
- name: pluggy
  version: 1.7.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.11'}
  url: noarch/pluggy-1.7.0-pyh5ded981_0.conda
  hash: {md5: 50c6bcd41b7ceaaeeea8852e3198663e, sha256: 34c40106bc3172b3a47656e84837e13a5d4829d413d65f30fb214e7568a09cea}
  category: main
  optional: false
- name: pycparser
  version: '3.11'
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.11'}
  url: noarch/pycparser-3.11-pyh5ded981_0.conda
  hash: {md5: 3cd164745122ab557cc30879390089e8, sha256: 99af7c6061d7aa73cfcef615500ddf3e9f4a58c844646b7d7ce58147fb5758d7}
  category: main
  optional: false
- name: pyproject-api
  version: 1.10.0
  manager: conda
  platform: linux-64
  dependencies: {packaging: '>=25', python: '>=3.10', tomli: '>=2.3'}
  url: noarch/pyproject-api-1.10.0-pyhcf101f3_0.conda
  hash: {md5: b706680f6701b9eea01702442c9bebc0, sha256: 997ed634095ebda4090d78734becdd9799574371b1b8e182259cca9cc8f13f2b}
  category: main
  optional: false
- name: pyproject-api
  version: 1.10.0
  manager: conda
  platform: linux-aarch64
  dependencies: {packaging: '>=25', python: '>=3.10', tomli: '>=2.3'}
  url: noarch/pyproject-api-1.10.0-pyhcf101f3_0.conda
  hash: {md5: b706680f6701b9eea01702442c9bebc0, sha256: 997ed634095ebda4090d78734becdd9799574371b1b8e182259cca9cc8f13f2b}
  category: main
  optional: false
- name: python
  version: 3.11.17
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', bzip2: '>=1.0.8,<2.0a0', ld_impl_linux-64: '>=2.36.1', libexpat: '>=2.8.5,<3.0a0', libffi: '>=3.7.0,<3.8.0a0', libgcc: '>=15', liblzma: '>=5.8.3,<6.0a0', libnsl: '>=2.0.1,<2.1.0a0', libpython: 3.11.17, libsqlite: '>=3.54.0,<4.0a0', libuuid: '>=2.42.4,<3.0a0', libxcrypt: '>=4.4.38', libzlib: '>=1.3.2,<2.0a0', ncurses: '>=6.6,<7.0a0', openssl: '>=3.5.9,<4.0a0', pip: '', readline: '>=8.3,<9.0a0', tk: '>=8.6.13,<8.7.0a0', tzdata: ''}
  url: linux-64/python-3.11.17-h5f976f7_2_cpython.conda
  hash: {md5: 473514bec154e4f8729a8475d721ea6c, sha256: 4429baf50718406938c256b8b65bc4fbbaeb9b1513ba161f618908f302cc03e3}
  category: main
  optional: false
- name: python
  version: 3.11.15
  manager: conda
  platform: linux-aarch64
  dependencies: {bzip2: '>=1.0.8,<2.0a0', ld_impl_linux-aarch64: '>=2.36.1', libexpat: '>=2.7.4,<3.0a0', libffi: '>=3.5.2,<3.6.0a0', libgcc: '>=14', liblzma: '>=5.8.2,<6.0a0', libnsl: '>=2.0.1,<2.1.0a0', libsqlite: '>=3.51.2,<4.0a0', libuuid: '>=2.41.3,<3.0a0', libxcrypt: '>=4.4.36', libzlib: '>=1.3.1,<2.0a0', ncurses: '>=6.5,<7.0a0', openssl: '>=3.5.5,<4.0a0', readline: '>=8.3,<9.0a0', tk: '>=8.6.13,<8.7.0a0', tzdata: ''}
  url: linux-aarch64/python-3.11.15-h91f4b29_0_cpython.conda
  hash: {md5: bb09184ea3313703da05516cd730e8f8, sha256: da3aa4c63af904d38c2e0b6ceecfa539d60c2653ac3cff7cae79d87298dc4fb0}
  category: main
  optional: false
- name: python-discovery
  version: 1.6.2
  manager: conda
  platform: linux-64
  dependencies: {filelock: '>=3.16.1', python: '>=3.11'}
  url: noarch/python-discovery-1.6.2-pyh5ded981_0.conda
  hash: {md5: 17e6c8b2fc2d021a217d317fe4f89fc4, sha256: 0d5fa564eae1e90cde8fbf71216f08f13e82791e02e38ade728ad2e8a01b88d8}
  category: main
  optional: false
- name: python-discovery
  version: 1.6.2
  manager: conda
  platform: linux-aarch64
  dependencies: {filelock: '>=3.16.1', python: '>=3.11'}
  url: noarch/python-discovery-1.6.2-pyh5ded981_0.conda
  hash: {md5: 17e6c8b2fc2d021a217d317fe4f89fc4, sha256: 0d5fa564eae1e90cde8fbf71216f08f13e82791e02e38ade728ad2e8a01b88d8}
  category: main
  optional: false
- name: python_abi
  version: '3.11'
  manager: conda
  platform: linux-64
  dependencies: {}
  url: noarch/python_abi-3.11-9_cp311.conda
  hash: {md5: 18e91a03be08122180f208723e42a52e, sha256: bcfbad269758f4617035314fe379ee655bc2d9db5282e7a00d61450b7cefa3cf}
  category: main
  optional: false
- name: readline
  version: '8.3'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15', ncurses: '>=6.6,<7.0a0'}
  url: linux-64/readline-8.3-hd6e31c0_1.conda
  hash: {md5: 69c01c781e7c8190bbdaf79e3848c5ca, sha256: 01b3fe073a66e321970d09e04b388708f8cbdca5cdfbfcb7c9eeb470ad10383d}
  category: main
  optional: false
- name: readline
  version: '8.3'
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=15', ncurses: '>=6.6,<7.0a0'}
  url: linux-aarch64/readline-8.3-ha7194a6_1.conda
  hash: {md5: 5b399a7afa10098f2a6b02263181426e, sha256: 80167dcf73a96b6d0c1bb2298d7b8b9bc21b27cc5bf56979f9c548b49a4d1722}
  category: main
  optional: false
- name: rhash
  version: 1.4.6
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14'}
  url: linux-64/rhash-1.4.6-hb03c661_2.conda
  hash: {md5: 007602d697e07c11ff9864964eba5ee3, sha256: 186a5b225077ad5f4656966da947d43307101950751ef4a239b455588756b4e1}
  category: main
  optional: false
- name: setuptools
  version: 84.0.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10'}
  url: noarch/setuptools-84.0.0-pyh332efcf_0.conda
  hash: {md5: 62ac906f1cd582c6c264c95625cb9d6f, sha256: 9e200ee5f9ff19a4d94e4b51c4856d53dec849f91032f345cf0c6bc3d51a7183}
  category: main
  optional: false
- name: setuptools
  version: 84.0.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10'}
  url: noarch/setuptools-84.0.0-pyh332efcf_0.conda
  hash: {md5: 62ac906f1cd582c6c264c95625cb9d6f, sha256: 9e200ee5f9ff19a4d94e4b51c4856d53dec849f91032f345cf0c6bc3d51a7183}
  category: main
  optional: false
- name: sniffio
  version: 1.3.1
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10'}
  url: noarch/sniffio-1.3.1-pyhd8ed1ab_2.conda
  hash: {md5: 03fe290994c5e4ec17293cfb6bdce520, sha256: dce518f45e24cd03f401cb0616917773159a210c19d601c5f2d4e0e5879d30ad}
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
- name: sysroot_linux-aarch64
  version: '2.28'
  manager: conda
  platform: linux-aarch64
  dependencies: {__glibc: '>=2.28', kernel-headers_linux-aarch64: 4.18.0, tzdata: ''}
  url: noarch/sysroot_linux-aarch64-2.28-h585391f_9.conda
  hash: {md5: fdf07ab944a222ff28c754914fdb0740, sha256: 1bd2db6b2e451247bab103e4a0128cf6c7595dd72cb26d70f7fadd9edd1d1bc3}
  category: main
  optional: false
- name: tk
  version: 8.6.13
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15', libzlib: '>=1.3.2,<2.0a0'}
  url: linux-64/tk-8.6.13-noxft_h1df4ec4_4.conda
  hash: {md5: 676a2f9b1c4fcf57b70aa5c65f6c60d0, sha256: a1a241d172c1ccab067ba245206dd048bc3c2d1b84504b53c9468e99adfc16a1}
  category: main
  optional: false
- name: tk
  version: 8.6.13
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=15', libzlib: '>=1.3.2,<2.0a0'}
  url: linux-aarch64/tk-8.6.13-noxft_hf03c496_4.conda
  hash: {md5: ebaded4b4b74c2cc43a754ded4eed76f, sha256: a1aa0d0f0b3d539644ff992e6dd0facf950c79df58fc37590ce5be84ff5e3f22}
  category: main
  optional: false
- name: tomli
  version: 2.5.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.11'}
  url: noarch/tomli-2.5.0-pyh5ded981_0.conda
  hash: {md5: 36d6a162326c52d6339c8b606f43932d, sha256: 93b6f517fb7adff00b62be02b798d384a1b34d0e368fdb576fb248bcb3bb9ec7}
  category: main
  optional: false
- name: tomli
  version: 2.5.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.11'}
  url: noarch/tomli-2.5.0-pyh5ded981_0.conda
  hash: {md5: 36d6a162326c52d6339c8b606f43932d, sha256: 93b6f517fb7adff00b62be02b798d384a1b34d0e368fdb576fb248bcb3bb9ec7}
  category: main
  optional: false
- name: tomli-w
  version: 1.2.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.9'}
  url: noarch/tomli-w-1.2.0-pyhd8ed1ab_0.conda
  hash: {md5: 32e37e8fe9ef45c637ee38ad51377769, sha256: 304834f2438017921d69f05b3f5a6394b42dc89a90a6128a46acbf8160d377f6}
  category: main
  optional: false
- name: tomli-w
  version: 1.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.9'}
  url: noarch/tomli-w-1.2.0-pyhd8ed1ab_0.conda
  hash: {md5: 32e37e8fe9ef45c637ee38ad51377769, sha256: 304834f2438017921d69f05b3f5a6394b42dc89a90a6128a46acbf8160d377f6}
  category: main
  optional: false
- name: tox
  version: 4.50.3
  manager: conda
  platform: linux-64
  dependencies: {cachetools: '>=7.0.3', colorama: '>=0.4.6', filelock: '>=3.25', packaging: '>=26', platformdirs: '>=4.9.4', pluggy: '>=1.6', pyproject-api: '>=1.10', python: '>=3.10', tomli: '>=2.4', tomli-w: '>=1.2', typing_extensions: '>=4.15', virtualenv: '>=21.1'}
  url: noarch/tox-4.50.3-pyhcf101f3_0.conda
  hash: {md5: fe9872281200927f634c5efc2c96654c, sha256: 800e16450059a19d4f91c65f5c5d47c6f3c24716866a7d6df9673a63b2958751}
  category: main
  optional: false
- name: tox
  version: 4.50.3
  manager: conda
  platform: linux-aarch64
  dependencies: {cachetools: '>=7.0.3', colorama: '>=0.4.6', filelock: '>=3.25', packaging: '>=26', platformdirs: '>=4.9.4', pluggy: '>=1.6', pyproject-api: '>=1.10', python: '>=3.10', tomli: '>=2.4', tomli-w: '>=1.2', typing_extensions: '>=4.15', virtualenv: '>=21.1'}
  url: noarch/tox-4.50.3-pyhcf101f3_0.conda
  hash: {md5: fe9872281200927f634c5efc2c96654c, sha256: 800e16450059a19d4f91c65f5c5d47c6f3c24716866a7d6df9673a63b2958751}
  category: main
  optional: false
- name: typing_extensions
  version: 4.16.0
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.10'}
  url: noarch/typing_extensions-4.16.0-pyhcf101f3_0.conda
  hash: {md5: c70ad746c22219b9700931707482992c, sha256: 2d888f90af0686044882c74193ec80a90ec1943145d94a7b1b048958acda1848}
  category: main
  optional: false
- name: typing_extensions
  version: 4.16.0
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.10'}
  url: noarch/typing_extensions-4.16.0-pyhcf101f3_0.conda
  hash: {md5: c70ad746c22219b9700931707482992c, sha256: 2d888f90af0686044882c74193ec80a90ec1943145d94a7b1b048958acda1848}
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
- name: tzdata
  version: 2026c
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: noarch/tzdata-2026c-h151e31d_0.conda
  hash: {md5: fcb489df604d100968b737f2cb6076c6, sha256: b928c30ddcb0e3f544c6eade8352737e6e610e263276b90232db6a578ef899d8}
  category: main
  optional: false
- name: virtualenv
  version: 21.14.7
  manager: conda
  platform: linux-64
  dependencies: {distlib: '>=0.4.3,<1', filelock: '>=3.24.2,<5', packaging: '>=26.3', platformdirs: '>=4.4,<5', python: '>=3.11', python-discovery: '>=1.6.1'}
  url: noarch/virtualenv-21.14.7-pyh5ded981_0.conda
  hash: {md5: 1635534aa129eb9ab6ce5e01929d86ff, sha256: 74caaf8d70f0858d99a1f480e5658839b09f86ee947d9907f676683f84062abe}
  category: main
  optional: false
- name: virtualenv
  version: 21.14.7
  manager: conda
  platform: linux-aarch64
  dependencies: {distlib: '>=0.4.3,<1', filelock: '>=3.24.2,<5', packaging: '>=26.3', platformdirs: '>=4.4,<5', python: '>=3.11', python-discovery: '>=1.6.1'}
  url: noarch/virtualenv-21.14.7-pyh5ded981_0.conda
  hash: {md5: 1635534aa129eb9ab6ce5e01929d86ff, sha256: 74caaf8d70f0858d99a1f480e5658839b09f86ee947d9907f676683f84062abe}
  category: main
  optional: false
- name: wheel
  version: 0.48.0
  manager: conda
  platform: linux-64
  dependencies: {packaging: '>=24.0', python: '>=3.10'}
  url: noarch/wheel-0.48.0-pyhd8ed1ab_0.conda
  hash: {md5: 9a2124517bfd5d792e0f7b86eefdfeb8, sha256: ba64b29b6d418024cb565081a1799262cb2780d2534ff4c14f76aa858c4286cd}
  category: main
  optional: false
- name: wheel
  version: 0.48.0
  manager: conda
  platform: linux-aarch64
  dependencies: {packaging: '>=24.0', python: '>=3.10'}
  url: noarch/wheel-0.48.0-pyhd8ed1ab_0.conda
  hash: {md5: 9a2124517bfd5d792e0f7b86eefdfeb8, sha256: ba64b29b6d418024cb565081a1799262cb2780d2534ff4c14f76aa858c4286cd}
  category: main
  optional: false
- name: zipp
  version: 4.1.1
  manager: conda
  platform: linux-64
  dependencies: {python: '>=3.11'}
  url: noarch/zipp-4.1.1-pyh5ded981_0.conda
  hash: {md5: 6cad4d2cec9b7b64538c225ac91d2e8a, sha256: 3aa601ef121f42dcb79400375e72f833ddc68bc6243f3e5535168b2d69cc9c70}
  category: main
  optional: false
- name: zipp
  version: 4.1.1
  manager: conda
  platform: linux-aarch64
  dependencies: {python: '>=3.11'}
  url: noarch/zipp-4.1.1-pyh5ded981_0.conda
  hash: {md5: 6cad4d2cec9b7b64538c225ac91d2e8a, sha256: 3aa601ef121f42dcb79400375e72f833ddc68bc6243f3e5535168b2d69cc9c70}
  category: main
  optional: false
- name: zstandard
  version: 0.25.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', cffi: '>=1.11', libgcc: '>=15', python: '', python_abi: 3.11.*, zstd: '>=1.5.7,<1.5.8.0a0,>=1.5.7,<1.6.0a0'}
  url: linux-64/zstandard-0.25.0-py311h194be0f_4.conda
  hash: {md5: e19a1e097a8f06a947d211b07e2ca6f8, sha256: 033b4b09ddcedb3c73bf758496681978a34b32a9eb9015759280948a65d41b66}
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
- name: zstd
  version: 1.5.7
  manager: conda
  platform: linux-aarch64
  dependencies: {libzlib: '>=1.3.2,<2.0a0'}
  url: linux-aarch64/zstd-1.5.7-h9d15635_7.conda
  hash: {md5: d942e34ac3920ba83f8b2d0169570187, sha256: 427fd14bcb3b8659796fecc682716617409350fb5a98e5b7b47558a10d1a2fc7}
  category: main
  optional: false
